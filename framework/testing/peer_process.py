"""Runs llama.cpp for `peer`, a request a line. It is a script, with llama.cpp's own gguf package and ggml."""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np


def logits(path: str, ids: list[int], context_length: int, out: str) -> None:
    llama_cpp = importlib.import_module("llama_cpp")
    exact = {"type_k": 0, "type_v": 0, "flash_attn": False}
    model = llama_cpp.Llama(
        path, n_ctx=context_length, n_threads=1, n_threads_batch=1, logits_all=True, **exact
    )
    try:
        model.eval(ids)
        np.save(out, model.scores[: len(ids)])
    finally:
        model.close()


def states(path: str, ids: list[int], out: str) -> None:
    llama_cpp = importlib.import_module("llama_cpp")
    settings = {"n_ctx": len(ids), "n_threads": 1, "n_threads_batch": 1, "flash_attn": False}
    model = llama_cpp.Llama(path, embedding=True, pooling_type=llama_cpp.LLAMA_POOLING_TYPE_NONE, **settings)
    try:
        model.tokenize = lambda *_, **__: ids  # it embeds only text
        np.save(out, np.array(model.embed("text"), np.float32))
    finally:
        model.close()


def convert(folder: str, out: str) -> None:
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    config = conversion.ModelBase.load_hparams(Path(folder), False)
    kind = conversion.get_model_class(conversion.get_model_architecture(config, conversion.ModelType.TEXT))
    # It would look for layers that predict further tokens, which transformers does not save.
    kind.no_mtp = not any(config.get(key) for key in ("mtp_num_hidden_layers", "num_nextn_predict_layers"))
    converter = kind(Path(folder), gguf.LlamaFileType.ALL_F32, Path(out))
    # It knows only the tokenizers of published models. Some converters hand their work to another.
    for each in converter, getattr(converter, "impl", converter):
        each.set_vocab = each._set_vocab_none
    converter.write()


def main() -> None:
    sys.path[:] = json.loads(sys.argv[1])
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request: dict[str, Any] = json.loads(line)
        try:
            globals()[request.pop("task")](**request)
            reply = "done"
        except Exception:
            traceback.print_exc()
            reply = "failed"
        sys.stderr.flush()
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    main()
