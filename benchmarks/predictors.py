"""Times a predictor at a stated acceptance: `python -m benchmarks.predictors MODEL.gguf`.

Its weights are random, and the model's may be. Every pass is computed; only its choice is overruled.
"""

import argparse
import random
import statistics
import tempfile
from collections.abc import Callable, Mapping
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
from framework.generation.speculation.drafts import Draft, Drafter

Contents = tuple[dict[str, Any], dict[str, Tensor]]  # the architecture's keys, and tensors

# So hot that random weights do not repeat themselves, which lookup would guess.
_SAMPLING: dict[str, Any] = {"temperature": 100, "ignore_eos": True}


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


def overrule(draft: Draft, text: list[int], acceptance: float, n_scored: int) -> None:
    """Each guess follows `text` with that chance, and gives no sign of whether it does."""
    real: Any = draft.follow
    chance = random.Random(0)

    class Overruled(real):  # type: ignore[misc]
        def begin(self, context: Context, tokens: list[int], logits: Floats) -> None:
            self.position = len(tokens)
            self.choose(logits, lambda part: real.begin(self, context, tokens, part))

        def advance(self, token: int, logits: Floats) -> None:
            self.position += 1
            self.choose(logits, lambda part: real.advance(self, token, part))

        def choose(self, logits: Floats, compute: Callable[[Floats], None]) -> None:
            compute(logits[:, :n_scored])
            logits[:, n_scored:] = -np.inf
            logits[0, (text[self.position] + (chance.random() >= acceptance)) % logits.size] = 1e4

    follow: Callable[..., Drafter] = Overruled
    draft.follow = follow


def measure(model: framework.Model, arguments: argparse.Namespace) -> str:
    """Plain and guessed turns alternate, so that both meet the same speed of memory."""
    draft, text = model.runner.drafts.own, list[int]()
    assert draft
    overrule(draft, text, arguments.acceptance, arguments.scored)
    gains, speeds, drafted, accepted = [], [], 0, 0
    for seed in range(arguments.turns + 1):
        prompt = np.random.default_rng(seed).integers(300, model.info.n_vocab, arguments.prompt).tolist()
        plain = model.generate(prompt, max_tokens=arguments.tokens, seed=seed, draft=None, **_SAMPLING)
        text[:] = prompt + plain.tokens
        model.runner.driver.budget.prefixes.clear()  # so that the predictor reads the prompt too
        guessed = model.generate(prompt, max_tokens=arguments.tokens, seed=seed, **_SAMPLING)
        assert guessed.tokens == plain.tokens
        if seed:  # the first turn teaches it the costs
            gains.append(plain.timings.generation_seconds / guessed.timings.generation_seconds)
            speeds.append(plain.timings.tokens_per_second)
            drafted += guessed.timings.drafted_tokens
            accepted += guessed.timings.accepted_tokens
    return (
        f"{statistics.median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f}) of "
        f"{statistics.median(speeds):.1f} tokens/s; {accepted} of {drafted} guesses accepted; "
        f"a guess costs {draft.cost:.2f} passes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file of a family with predictors, but without one")
    parser.add_argument("--acceptance", type=float, default=0.8, help="the chance that a guess is right")
    parser.add_argument("--scored", type=int, default=65536, help="tokens of the vocabulary that it scores")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--prompt", type=int, default=32, help="tokens of each prompt")
    parser.add_argument("--tokens", type=int, default=48, help="of each reply")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_predictor(arguments.model, path := Path(folder, "predictor.gguf"))
        with framework.load(arguments.model, threads=arguments.threads, draft=path) as model:
            print(measure(model, arguments))


if __name__ == "__main__":
    main()
