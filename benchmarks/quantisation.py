"""How much each recipe changes a model's predictions, beside llama.cpp's `llama-quantize`."""

import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

import framework

RECIPES = ("q8_0", "q5_k_m", "q4_k_m", "q4_k_s", "iq4_xs", "q4_0", "q3_k_m", "q2_k")
N_TOKENS = 512


def log_probabilities(path: Path, text: str) -> NDArray[np.float32]:
    with framework.load(path) as model:
        logits = model.logits(model.tokenize(text)[:N_TOKENS], all_positions=True)
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


@click.command()
@click.argument("model")
@click.argument("text_file", type=click.Path(exists=True, path_type=Path))
@click.option("--type", "recipes", multiple=True, default=RECIPES, help="Repeatable.")
@click.option("--llama-quantize", default="llama-quantize", help="The program's path.")
def main(model: str, text_file: Path, recipes: tuple[str, ...], llama_quantize: str) -> None:
    """Print each file's mean KL divergence from the F16 model, and its size: ours, then llama.cpp's."""
    text = " ".join(text_file.read_text("utf-8-sig")[300:].split())  # past any title
    with tempfile.TemporaryDirectory() as folder:
        source, ours, theirs = (Path(folder, f"{name}.gguf") for name in ("f16", "ours", "theirs"))
        exact = log_probabilities(framework.convert(model, source, "f16"), text)
        for recipe in recipes:
            framework.convert(source, ours, recipe, overwrite=True)
            subprocess.run([llama_quantize, source, theirs, recipe], capture_output=True, check=True)
            for path in ours, theirs:
                divergence = (np.exp(exact) * (exact - log_probabilities(path, text))).sum(axis=1).mean()
                click.echo(f"{recipe:8} {path.stem:7} {divergence:.3f} {path.stat().st_size / 1e6:8.1f} MB")


if __name__ == "__main__":
    main()
