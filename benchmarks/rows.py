"""What is measured, and the ratio to llama.cpp that each figure aims for."""

from pathlib import Path

import attrs

from . import shapes
from .given import GivenFile
from .shapes import TINYLLAMA, Shape
from .worker import Figure

MOST_ROUNDS = 9


@attrs.frozen(kw_only=True)
class Work:
    prompt: int = 512
    """The tokens in a turn of prompt."""
    context: int = 0
    """If not 0, the turns of prompt add up to one text of this length, which generation then continues."""
    steps: int = 16
    """The forward passes in a turn of generation."""
    sequences: int = 1

    @property
    def is_long(self) -> bool:
        return self.context > 0

    @property
    def context_length(self) -> int:
        """Each turn may leave a token or two more than it is timed for."""
        n_turns = MOST_ROUNDS + 2
        return (
            self.context + n_turns * (self.steps + 2) + self.context // self.prompt
            if self.is_long
            else self.prompt + 32
        )


SHORT, BATCH, LOAD = Work(), Work(prompt=16, sequences=8), Work(prompt=128)


@attrs.frozen
class Row:
    name: str
    shape: Shape | GivenFile
    quantization: str
    targets: dict[Figure, float]
    """For each figure, how many times as fast as llama.cpp it should be."""
    work: Work = SHORT
    note: str = ""
    busy: bool = False
    """Whether another process keeps one core busy."""

    @property
    def label(self) -> str:
        return f"{self.shape.label} {self.quantization}".strip() + (f", {self.note}" if self.note else "")


def speed(prompt: float, generation: float) -> dict[Figure, float]:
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
MODERN = [
    Row(shape.name, shape, quantization, speed(prompt, 2))
    for shape, quantization, prompt in (
        (shapes.QWEN35, "Q4_K_M", 2),
        (shapes.GEMMA4, "Q4_K_M", 2),
        (shapes.QWEN36, "Q4_K_M", 4),
        (shapes.GPT_OSS, "MXFP4", 5),
        (shapes.QWEN3_EXPERTS, "Q4_K_M", 2.5),
        (shapes.MIXTRAL, "Q4_K_M", 2.5),
        (shapes.GLM_FLASH, "Q4_K_M", 2.5),
        (shapes.GRANITE, "Q4_K_M", 2.5),
        (shapes.NEMOTRON, "Q4_0", 2.5),
    )
]
ROWS = [
    *(Row(name.lower(), TINYLLAMA, name, targets) for name, targets in TYPE_TARGETS.items()),
    *(Row(shape.name, shape, "Q8_0", speed(1.7, 2)) for shape in (shapes.SMOLLM2, shapes.GPT2)),
    Row("q4_0-4096", TINYLLAMA, "Q4_0", speed(2, 2.3), Work(context=4096), "4096 tokens"),
    Row("q4_0-batch", TINYLLAMA, "Q4_0", {"generation": 2.5}, BATCH, "8 sequences"),
    Row("q4_0-busy", TINYLLAMA, "Q4_0", speed(1, 1), note="a core busy", busy=True),
    Row("smollm2-busy", shapes.SMOLLM2, "Q8_0", speed(1, 1), note="a core busy", busy=True),
    *(Row(shape.name, shape, "Q4_0", speed(2, 2)) for shape in OTHER_SHAPES),
    *MODERN,
    *(
        Row(f"{row.name}-batch", row.shape, row.quantization, {"generation": 3}, BATCH, "8 sequences")
        for row in MODERN[:4]
    ),
    *(
        Row(
            f"{row.name}-16384",
            row.shape,
            row.quantization,
            speed(2.5, 2.5),
            Work(context=16384),
            "16,384 tokens",
        )
        for row in MODERN[:4]
    ),
    *(Row(f"{name.lower()}-load", TINYLLAMA, name, {"load": 1}, LOAD) for name in ("Q4_0", "Q4_K_M", "F16")),
    Row("smollm2-load", shapes.SMOLLM2, "Q8_0", {"load": 1}, LOAD),
    Row("gemma4-load", shapes.GEMMA4, "Q4_K_M", {"load": 1}, LOAD),
    Row("gpt-oss-load", shapes.GPT_OSS, "MXFP4", {"load": 1}, LOAD),
    Row("smollm2-start", shapes.SMOLLM2, "Q8_0", {"start": 1}, LOAD),
]
