"""How far we and llama.cpp are from transformers in F32, on a real model and the same files."""

import pydoc_data.topics
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

import framework

from . import report
from .__main__ import CACHE
from .engines import install_peer, output_of

WINDOW = 512
ALLOWANCE = 1.1

PEER = """
import sys, llama_cpp, numpy
path, windows, out, threads = sys.argv[1], numpy.load(sys.argv[2]), sys.argv[3], int(sys.argv[4])
model = llama_cpp.Llama(
    path, n_ctx=windows.shape[1], logits_all=True, n_threads=threads, n_threads_batch=threads, verbose=False
)
logits = []
for window in windows:
    model.reset()
    model.eval(window.tolist())
    logits.append(model.scores.copy())
numpy.save(out, logits)
"""


def log_probabilities(logits: Any) -> Any:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64))


def mean_divergence(truth: list[Any], logits: Any) -> float:
    pairs = zip(truth, map(log_probabilities, logits), strict=True)
    return float(np.mean([(np.exp(p) * (p - q)).sum(axis=-1) for p, q in pairs]))


def reference(name: str, windows: Any) -> list[Any]:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        return [log_probabilities(model(torch.tensor(each[None])).logits[0].numpy()) for each in windows]


@click.command(context_settings={"show_default": True})
@click.argument("types", nargs=-1)
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="A checkpoint.")
@click.option("--windows", "n_windows", default=4, help=f"Of {WINDOW} tokens each.")
@click.option("--peer-python", type=Path, help="An interpreter that has llama-cpp-python.")
def main(types: tuple[str, ...], model: str, n_windows: int, peer_python: Path | None) -> None:
    """Print the mean KL divergence for each of TYPES, on the text of Python's own reference manual."""
    peer = peer_python or install_peer(CACHE / "peer")
    ids = framework.load_tokenizer(model).encode("".join(pydoc_data.topics.topics.values()))
    starts = range(0, len(ids) - WINDOW, len(ids) // n_windows)
    windows = np.array([ids[start : start + WINDOW] for start in starts])
    truth = reference(model, windows)
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        file, given, theirs = (Path(scratch, name) for name in ("model.gguf", "windows.npy", "logits.npy"))
        np.save(given, windows)
        for kind in types or ("f16", "bf16", "q8_0", "q5_1", "q4_k_m", "q4_0"):
            framework.convert(model, file, type=kind, overwrite=True)
            with framework.load(file) as loaded:
                ours = mean_divergence(truth, (loaded.logits(each, all_positions=True) for each in windows))
            output_of(peer, "-c", PEER, file, given, theirs, str(loaded.threads))
            baseline = mean_divergence(truth, np.load(theirs, mmap_mode="r"))
            figures = {
                "framework": f"{ours:.3g}",
                "llama.cpp": f"{baseline:.3g}",
                "Ratio": f"{ours / baseline:.2f}",
            }
            lines.append(
                {"Type": kind.upper(), **figures, "Met": report.verdict(ours <= ALLOWANCE * baseline)}
            )
    click.echo(report.table(f"Mean KL divergence from F32, {windows.size} tokens", lines))


if __name__ == "__main__":
    main()
