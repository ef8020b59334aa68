"""Counts the instructions of matrix products on Arm, ours and ggml's, under qemu-user."""

import argparse
import itertools
import subprocess
from pathlib import Path

from framework.formats.types import TensorType

from ..report import table

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "framework/native"
BUILD = HERE.parents[1] / "build/arm"  # where scripts/test-arm builds
TYPES = [
    "Q4_0",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
    "IQ2_XS",
    "IQ3_S",
    "F16",
    "BF16",
]
WIDTH = 2048
# Taking one height's count from the other's leaves out what does not grow with the weights.
HEIGHTS = 64, 128


def build(site: Path) -> None:
    subprocess.run(
        ["c++", "-O2", "-shared", "-fPIC", HERE / "counter.cpp", "-o", BUILD / "counter.so"], check=True
    )
    headers = [f"-I{folder}" for folder in (NATIVE, NATIVE / "include", site / "libggml/include")]
    folders = f"{site}/libggml/lib64", f"{site}/framework/lib"
    libraries = [*(f"-L{folder}" for folder in folders), f"-Wl,-rpath-link,{folders[0]}"]
    libraries += ["-lframework_runtime", "-lggml-cpu", "-lggml-base"]
    source = HERE / "products.cpp"
    subprocess.run(
        [
            "aarch64-linux-gnu-g++",
            "-std=c++20",
            "-O2",
            *headers,
            source,
            *libraries,
            "-o",
            BUILD / "products",
        ],
        check=True,
    )


def count(engine: str, folders: list[Path], types: list[str], n_tokens: int) -> list[float]:
    """Instructions for 100 weights and one token."""
    cases = [(TensorType[name].id, height, n_tokens) for name in types for height in HEIGHTS]
    command = ["qemu-aarch64", "-cpu", "max,sve=off", "-L", BUILD / "root", "-plugin", BUILD / "counter.so"]
    command += ["-E", f"LD_LIBRARY_PATH={':'.join(map(str, folders))}", "-E", "LD_BIND_NOW=1"]
    command += [BUILD / "products", engine, str(WIDTH), *map(str, itertools.chain(*cases))]
    marks = list(map(int, subprocess.check_output(list(map(str, command))).split()))
    spent = [end - start for start, end in zip(marks[::2], marks[1::2], strict=True)]
    n_products = WIDTH * (HEIGHTS[1] - HEIGHTS[0]) * n_tokens
    return [100 * (tall - short) / n_products for short, tall in zip(spent[::2], spent[1::2], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm", description=__doc__)
    parser.add_argument("peers", nargs="*", type=Path, help="folders with another build's libggml-cpu.so.0")
    parser.add_argument(
        "--types", nargs="+", default=TYPES, choices=[kind.name for kind in TensorType], metavar="TYPE"
    )
    parser.add_argument(
        "--tokens", nargs="+", type=int, default=[1, 4, 64], choices=range(1, 97), metavar="N"
    )
    options = parser.parse_args()
    site = next(BUILD.glob("venv/lib/*/site-packages"), None) or parser.error("run scripts/test-arm first")
    build(site)
    usual = [site / "libggml/lib64", site / "framework/lib"]
    engines = {"ours": ("ours", usual), "stock": ("ggml", usual)}
    engines |= {peer.name: ("ggml", [peer.resolve(), *usual]) for peer in options.peers}
    for n_tokens in options.tokens:
        columns = {name: count(*engine, options.types, n_tokens) for name, engine in engines.items()}
        lines = [
            {"Type": kind, **{name: f"{column[i]:.1f}" for name, column in columns.items()}}
            for i, kind in enumerate(options.types)
        ]
        print(table(f"Instructions for 100 weights and a token, in a batch of {n_tokens}", lines), end="\n\n")


if __name__ == "__main__":
    main()
