"""Old files at full size: a 7B LLaMA of March 2023 beside its GGUF, and GPT-J 6B beside ctransformers.

python -m benchmarks.old_files llama
python -m benchmarks.old_files gptj --ctransformers PYTHON
"""

import argparse
import json
import statistics
import struct
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from framework_gptj import NAMES as GPTJ_NAMES
from framework_llama.old_files import OLD_NAMES
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from framework.native.cpu import available_cores

from .engines import Figures, output_of
from .parts import Tensor
from .random_model import model_file, random_data
from .shapes import LLAMA_7B

WORKER = Path(__file__).with_name("old_files_worker.py")
Record = tuple[str, tuple[int, ...], Type, NDArray[Any]]


def write_old(path: Path, header: bytes, n_vocab: int, records: Iterable[Record]) -> None:
    """A file in the unversioned `ggml` container, whose tensors have no alignment."""
    with path.open("wb") as file:
        file.write(b"lmgg" + header)
        for index in range(n_vocab):
            token = bytes([index]) if index < 256 else b"t%d" % index
            file.write(struct.pack("<I", len(token)) + token)
        for name, shape, kind, data in records:
            file.write(
                struct.pack(f"<{3 + len(shape)}i", len(shape), len(name), kind, *shape) + name.encode()
            )
            file.write(data.tobytes())


def aged(blocks: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Today's Q4_0 blocks, with f32 scales and adjacent nibbles."""
    blocks = blocks.reshape(-1, 18)
    quants = np.hstack([blocks[:, 2:] & 15, blocks[:, 2:] >> 4])
    scales = blocks[:, :2].copy().view("<f2").astype("<f4").view(np.uint8)
    return np.hstack([scales, quants[:, 0::2] | quants[:, 1::2] << 4])


def llama_records(path: Path) -> Iterator[Record]:
    names = {
        f"{ours.format(layer)}.weight": f"{theirs.format(layer)}.weight"
        for theirs, ours in OLD_NAMES.names.items()
        for layer in range(LLAMA_7B.layers)
    }
    for tensor in gguf.GGUFReader(path).tensors:
        data = aged(tensor.data.view(np.uint8)) if tensor.tensor_type == Type.Q4_0 else tensor.data
        yield names[tensor.name], tuple(tensor.shape), tensor.tensor_type, data


def gptj_records(n_vocab: int, width: int, n_layer: int) -> Iterator[Record]:
    square, rng = (width, width), np.random.default_rng(0)
    shapes = {"token_embd": (width, n_vocab), "output": (width, n_vocab), "attn_output": square}
    shapes |= {"attn_q": square, "attn_k": square, "attn_v": square}
    shapes |= {"ffn_up": (width, 4 * width), "ffn_down": (4 * width, width)}
    for theirs, ours in GPTJ_NAMES.names.items():
        layer = ours.rpartition(".")[2]
        for index in range(n_layer if "{}" in theirs else 1):
            name = ("" if layer == "output" else "transformer.") + theirs.format(index)
            if shape := shapes.get(layer):
                tensors = [Tensor(f"{name}.weight", shape, Type.Q4_0, deviation=shape[0] ** -0.5)]
            else:
                tensors = [Tensor(f"{name}.weight", (width,), mean=1.0)]
            if layer not in ("token_embd", "attn_q", "attn_k", "attn_v", "attn_output"):
                tensors.append(Tensor(f"{name}.bias", tensors[0].ne[-1:]))
            yield from ((each.name, each.ne, each.type, random_data(each, rng)) for each in tensors)


def compare(runs: dict[str, tuple[str | Path, str, Path]], passes: int, threads: int) -> None:
    """Prints each figure's median for both runs, and the ratio of the first to the second."""
    results: dict[str, list[Figures]] = {label: [] for label in runs}
    for _ in range(passes):
        for label, (python, engine, path) in runs.items():
            print(f"Running {label}", file=sys.stderr)
            output = output_of(python, WORKER, engine, path, str(threads))
            results[label].append(json.loads(output.splitlines()[-1]))
    first, second = results.values()
    print(f"{'':24}{''.join(f'{label:>16}' for label in runs)}{'ratio':>8}")
    for figure in filter(second[0].__contains__, first[0]):
        a, b = (statistics.median(each[figure] for each in side) for side in (first, second))
        print(f"{figure:24}{a:16.3f}{b:16.3f}{a / b:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=["llama", "gptj"])
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where the GGUF is kept")
    parser.add_argument("--ctransformers", type=Path, help="the Python of an environment that has it")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--threads", type=int, default=available_cores())
    options = parser.parse_args()
    if options.model == "gptj" and not options.ctransformers:
        parser.error("gptj needs --ctransformers")
    options.models.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.models) as folder:
        old = Path(folder, "old.bin")
        if options.model == "llama":
            new, shape = model_file(options.models, LLAMA_7B, "Q4_0"), LLAMA_7B
            header = (shape.vocabulary, shape.width, 256, shape.heads, shape.layers, shape.head_size, 2)
            write_old(old, struct.pack("<7i", *header), shape.vocabulary, llama_records(new))
            runs = {"ggml": (sys.executable, "framework", old), "GGUF": (sys.executable, "framework", new)}
        else:
            gptj_header = struct.pack("<8i", 50400, 2048, 4096, 16, 28, 64, 2002, 50400)
            write_old(old, gptj_header, 50400, gptj_records(50400, 4096, 28))
            runs = {
                "framework": (sys.executable, "framework", old),
                "ctransformers": (options.ctransformers, "ctransformers", old),
            }
        compare({**runs}, options.passes, options.threads)


if __name__ == "__main__":
    main()
