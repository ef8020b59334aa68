"""What is measured, and the ratio to llama.cpp that each figure aims for."""

from pathlib import Path

import attrs

from . import shapes
from .given import GivenFile
from .shapes import TINYLLAMA, Shape
from .worker import Work

SHORT: Work = {"kind": "speed", "prompt": 512, "depth": 1, "generate": 32, "sequences": 1}
LONG: Work = {**SHORT, "prompt": 4096, "depth": 4096}
BATCH: Work = {**SHORT, "kind": "batch", "prompt": 0, "generate": 16, "sequences": 8}
LOAD: Work = {**SHORT, "kind": "load", "prompt": 128, "generate": 0}
START: Work = {**LOAD, "kind": "start", "prompt": 16}


@attrs.frozen
class Row:
    name: str
    shape: Shape | GivenFile
    quantization: str
    targets: dict[str, float]
    """For each figure, how many times as fast as llama.cpp it should be."""
    work: Work = SHORT
    note: str = ""
    busy: bool = False
    """Whether another process keeps one core busy."""

    @property
    def label(self) -> str:
        return f"{self.shape.label} {self.quantization}".strip() + (f", {self.note}" if self.note else "")


def speed(prompt: float, generation: float) -> dict[str, float]:
    return {"prompt": prompt, "generation": generation}


def row_for(path: Path) -> Row:
    return Row(path.stem, GivenFile(path), "", speed(2, 2))


TYPE_TARGETS = {
    **dict.fromkeys(("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_M", "Q5_K_M"), speed(2, 2)),
    **dict.fromkeys(("Q6_K", "Q8_0"), speed(1.7, 1.7)),
    **dict.fromkeys(("F16", "BF16"), speed(1.2, 1.4)),
    **dict.fromkeys(
        ("IQ1_S", "IQ2_XXS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_XS", "TQ2_0", "MXFP4"), speed(1.5, 2)
    ),
}
OTHER_SHAPES = (
    shapes.LLAMA_7B,
    shapes.PYTHIA,
    shapes.QWEN2,
    shapes.QWEN3,
    shapes.FALCON,
    shapes.MPT,
    shapes.STARCODER,
    shapes.RWKV6,
    shapes.RWKV7,
)
ROWS = [
    *(Row(name.lower(), TINYLLAMA, name, targets) for name, targets in TYPE_TARGETS.items()),
    *(Row(shape.name, shape, "Q8_0", speed(1.7, 2)) for shape in (shapes.SMOLLM2, shapes.GPT2)),
    Row("q4_0-4096", TINYLLAMA, "Q4_0", speed(2, 2.3), LONG, "4096 tokens"),
    Row("q4_0-batch", TINYLLAMA, "Q4_0", {"generation": 2.5}, BATCH, "8 sequences"),
    Row("q4_0-busy", TINYLLAMA, "Q4_0", speed(1, 1), note="a core busy", busy=True),
    Row("smollm2-busy", shapes.SMOLLM2, "Q8_0", speed(1, 1), note="a core busy", busy=True),
    *(Row(shape.name, shape, "Q4_0", speed(2, 2)) for shape in OTHER_SHAPES),
    *(Row(f"{name.lower()}-load", TINYLLAMA, name, {"load": 1}, LOAD) for name in ("Q4_0", "Q4_K_M", "F16")),
    Row("smollm2-load", shapes.SMOLLM2, "Q8_0", {"load": 1}, LOAD),
    Row("smollm2-start", shapes.SMOLLM2, "Q8_0", {"start": 1}, START),
]
