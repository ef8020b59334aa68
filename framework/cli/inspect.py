import json
import math
import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import click

import framework
from framework.cli import options
from framework.cli.terminal import write

if TYPE_CHECKING:
    from framework.loading.info import ModelInfo

_LONGEST_ARRAY = 64


def _plain(value: Any) -> Any:
    """As JSON can hold it. A long array, such as a vocabulary, becomes its length."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [*map(_plain, value)] if len(value) <= _LONGEST_ARRAY else {"length": len(value)}
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _scaled(value: float, base: int, units: tuple[str, ...]) -> str:
    power = min(len(units) - 1, int(math.log(max(value, 1), base)))
    return f"{value / base**power:.4g} {units[power]}".strip()


def _summary(info: "ModelInfo") -> list[tuple[str, str]]:
    types = ", ".join(f"{count} {name}" for name, count in info.tensor_types.items())
    defaults = ", ".join(
        f"{name} = {reprlib.repr(value)}" for name, value in info.generation_defaults.items()
    )
    return [
        ("name", info.name),
        ("architecture", f"{info.architecture} (plugin {info.plugin})"),
        ("format", info.format),
        *([("era", info.era)] if info.era else []),
        ("parameters", _scaled(info.n_parameters, 1000, ("", "thousand", "million", "billion"))),
        (
            "weights",
            f"{_scaled(info.weight_bytes, 1024, ('bytes', 'KiB', 'MiB', 'GiB'))} in tensors: {types}",
        ),
        ("layers", f"{info.n_layer}, of width {info.width}"),
        ("vocabulary", f"{info.n_vocab} tokens"),
        ("context", f"{info.context_length} tokens"),
        *([("defaults", defaults)] if defaults else []),
        *(("assumed", f"{each.key} = {each.value}: {each.grounds}") for each in info.assumptions),
        *(("not", f"{each.architecture} in {each.format}: {each.reason}") for each in info.dropped),
    ]


@click.command("inspect")
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--metadata", is_flag=True, help="List the file's settings too.")
@click.option("--probe", is_flag=True, help="Run the model, if that is the only way to settle a setting.")
@options.read_options
def command(model: str, as_json: bool, metadata: bool, probe: bool, **given: Any) -> None:
    """Say what a model is, without loading it."""
    from framework.api.load import settled_model
    from framework.loading.options import ReadOptions

    reading = options.pick(ReadOptions, given)
    info = settled_model(model, ReadOptions(**reading)).info() if probe else framework.sniff(model, **reading)
    if as_json:
        write(
            json.dumps(
                _plain(
                    attrs.asdict(info, filter=lambda field, _: field.name != "metadata")
                    | {"metadata": info.metadata}
                ),
                indent=2,
            )
            + "\n"
        )
        return
    write("".join(f"{label:<14}{text}\n" for label, text in _summary(info)))
    if metadata:
        brief = reprlib.Repr()
        brief.maxstring = 80
        write(
            "\n" + "".join(f"{key} = {brief.repr(_plain(value))}\n" for key, value in info.metadata.items())
        )
