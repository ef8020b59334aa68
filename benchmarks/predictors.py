"""Times a predictor at a stated acceptance: `python -m benchmarks.predictors MODEL.gguf`.

Its weights are random, and the model's may be. Every pass is computed; only the choices are overruled.
"""

import argparse
import random
import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import framework
from framework.formats import gguf_writer
from framework.formats.codecs import Floats
from framework.formats.container import Source
from framework.formats.gguf import Gguf
from framework.formats.metadata import Metadata
from framework.formats.tensor import Shape, Tensor
from framework.formats.types import TensorType
from framework.generation.context import Context
from framework.generation.speculation.drafts import Draft

Contents = tuple[dict[str, Any], dict[str, Tensor]]  # the architecture's keys, and tensors

_CERTAIN = 1e4  # a logit
_FIRST_TOKEN = 300  # after the special ones
_PLAIN_TOKENS = 16  # enough to time, since plain tokens all cost the same


def random_tensor(*shape: int) -> Tensor:
    if len(shape) == 1:
        return Tensor.of_floats(np.ones(shape, np.float32))
    values = np.random.default_rng(0).standard_normal(shape[::-1], np.float32) * np.float32(0.02)
    return Tensor.of_floats(values).converted(TensorType.Q8_0)


def further_layer(stated: Metadata, tensors: Mapping[str, Tensor]) -> Contents:
    """The model's last block again, with the layers that join a token to a state."""
    n_layer, width = stated.integer("block_count"), stated.integer("embedding_length")
    last, block = f"blk.{n_layer - 1}.", f"blk.{n_layer}."
    own = {name.replace(last, block): each for name, each in tensors.items() if name.startswith(last)}
    shapes: dict[str, Shape] = dict.fromkeys(("enorm", "hnorm", "shared_head_norm"), (width,))
    for name, shape in (shapes | {"eh_proj": (2 * width, width)}).items():
        own[f"{block}nextn.{name}.weight"] = random_tensor(*shape)
    keys = {"block_count": n_layer + 1, "nextn_predict_layers": 1}
    return keys, own | {"token_embd.weight": tensors["token_embd.weight"]}


def assistant(stated: Metadata, tensors: Mapping[str, Tensor]) -> Contents:
    """Of the size that Gemma 4's small models have, in Q8_0."""
    width, n_ff, n_head, slides = 256, 2048, 4, [True, True, True, False]
    outer = stated.integer("embedding_length")
    shapes: dict[str, Shape] = {
        "token_embd": (width, tensors["token_embd.weight"].n_rows),
        "output_norm": (width,),
        "nextn.pre_projection": (2 * outer, width),
        "nextn.post_projection": (width, outer),
    }
    for layer, is_windowed in enumerate(slides):
        size = stated.integer("attention.key_length_swa" if is_windowed else "attention.key_length")
        block: dict[str, Shape] = {
            **dict.fromkeys(("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"), (width,)),
            **dict.fromkeys(("ffn_gate", "ffn_up"), (width, n_ff)),
            "ffn_down": (n_ff, width),
            "attn_q": (width, n_head * size),
            "attn_q_norm": (size,),
            "attn_output": (n_head * size, width),
            "layer_output_scale": (1,),
        }
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
    keys = {
        "block_count": len(slides),
        "embedding_length": width,
        "embedding_length_out": outer,
        "embedding_length_per_layer_input": 0,
        "feed_forward_length": n_ff,
        "attention.head_count": n_head,
        "attention.sliding_window_pattern": slides,
    }
    own = {f"{name}.weight": random_tensor(*shape) for name, shape in shapes.items()}
    return keys, own | {"rope_freqs.weight": tensors["rope_freqs.weight"]}


def write_predictor(model: Path, path: Path) -> None:
    file = Gguf(Source((model,)))
    name = file.stated_architecture
    stated = Metadata(file.values).under(name)
    name, make = (f"{name}-assistant", assistant) if name == "gemma4" else (name, further_layer)
    keys, tensors = make(stated, file.tensors)
    inherited = {
        key.removeprefix(stated.prefix): value
        for key, value in file.values.items()
        if key.startswith(stated.prefix)
    }
    values = {f"{name}.{key}": value for key, value in (inherited | keys).items()}
    with path.open("wb") as stream:
        stream.write(gguf_writer.header({"general.architecture": name, **values}, tensors))
        for tensor in tensors.values():
            stream.write(tensor.read(0, tensor.n_rows).tobytes() + gguf_writer.padding(tensor.nbytes))


def overrule(draft: Draft, text: list[int], acceptance: float) -> None:
    """A guess follows `text` with that chance, if its token is scored, and always seems sure."""
    real: Any = draft.follow
    chance = random.Random(0)

    class Overruled(real):  # type: ignore[misc]
        def begin(self, context: Context, tokens: list[int], logits: Floats) -> None:
            super().begin(context, tokens, logits)
            self.position = len(tokens)
            self.choose(logits)

        def advance(self, token: int, logits: Floats) -> None:
            super().advance(token, logits)
            self.position += 1
            self.choose(logits)

        def choose(self, logits: Floats) -> None:
            token = text[self.position]
            is_right = chance.random() < acceptance and token < logits.size
            logits[0, token if is_right else _FIRST_TOKEN - 1] = _CERTAIN

    draft.follow = Overruled


def zipf_text(n_vocab: int, length: int, seed: int) -> list[int]:
    """Later tokens are rarer, as in a real vocabulary. That decides how much of it a predictor scores."""
    ranks = np.exp(np.random.default_rng(seed).uniform(0, np.log(n_vocab - _FIRST_TOKEN), length))
    return [_FIRST_TOKEN + int(rank) - 1 for rank in ranks]


def write(model: framework.Model, text: list[int], n_prompt: int, draft: str | None) -> framework.Timings:
    """Makes the model continue the start of `text` with the rest."""
    remaining = iter(text[n_prompt:])

    def force(logits: Floats, _: object) -> None:
        logits[next(remaining)] = _CERTAIN

    model.runner.driver.budget.prefixes.clear()  # so that the predictor reads the prompt too
    count = len(text) - n_prompt
    done = model.generate(text[:n_prompt], max_tokens=count, ignore_eos=True, samplers=[force], draft=draft)
    assert done.tokens == text[n_prompt:]
    return done.timings


def measure(model: framework.Model, arguments: argparse.Namespace) -> str:
    """Each reply is timed between two plain turns, so that both meet the same speed of memory."""
    draft, text, n_prompt = model.runner.drafts.own, list[int](), arguments.prompt
    assert draft
    overrule(draft, text, arguments.acceptance)
    speeds, replies = [], []
    for seed in range(arguments.turns + 1):  # the first teaches it the costs
        text[:] = zipf_text(model.info.n_vocab, n_prompt + arguments.tokens, seed)
        replies.append(write(model, text, n_prompt, "auto"))
        speeds.append(write(model, text[: n_prompt + _PLAIN_TOKENS], n_prompt, None).tokens_per_second)
    del replies[0]
    gains = [each.tokens_per_second / statistics.mean(speeds[i : i + 2]) for i, each in enumerate(replies)]
    return (
        f"{statistics.median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f}) of "
        f"{statistics.median(speeds):.1f} tokens/s; {sum(each.accepted_tokens for each in replies)} of "
        f"{sum(each.drafted_tokens for each in replies)} guesses accepted; "
        f"a guess costs {draft.cost:.2f} passes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file of a family with predictors, but without one")
    parser.add_argument("--acceptance", type=float, default=0.8, help="the chance that a guess is right")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--prompt", type=int, default=32, help="tokens of each prompt")
    parser.add_argument("--tokens", type=int, default=96, help="of each reply")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_predictor(arguments.model, path := Path(folder, "predictor.gguf"))
        with framework.load(arguments.model, threads=arguments.threads, draft=path) as model:
            print(measure(model, arguments))


if __name__ == "__main__":
    main()
