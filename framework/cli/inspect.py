import contextlib
import json
import math
import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import click

import framework
from framework.cli import options
from framework.cli.terminal import in_bytes, note, scaled, write
from framework.errors import Error, FormatError, NotFoundError, PluginError, UnsupportedError

if TYPE_CHECKING:
    from framework.loading.header import Header
    from framework.loading.info import ModelInfo
    from framework.loading.options import ReadOptions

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


def _counted(value: int | None, form: str) -> str:
    return form.format(value) if value else ""


def _summary(info: "ModelInfo | Header", plugin: str, era: str = "") -> list[tuple[str, str]]:
    types = ", ".join(f"{count} {name}" for name, count in info.tensor_types.items())
    units = "", "thousand", "million", "billion"
    return [
        ("name", info.name),
        ("architecture", f"{info.architecture or 'none'} ({plugin})"),
        ("format", info.format),
        ("era", era),
        ("parameters", scaled(info.n_parameters, 1000, units) if info.n_parameters else ""),
        ("weights", f"{in_bytes(info.weight_bytes)} in tensors: {types}" if info.weight_bytes else ""),
        ("layers", _counted(info.n_layer, "{}" + _counted(info.width, ", of width {}"))),
        ("vocabulary", _counted(info.n_vocab, "{} tokens")),
        ("context", _counted(info.context_length, "{} tokens")),
    ]


def _purpose(info: "ModelInfo") -> str:
    how = info.embedding
    if how.refusal or info.task == "rerank":
        return f"{info.task}, but {how.refusal}" if how.refusal else info.task
    parts = [
        f"{how.dimensions} dimensions",
        f"{' and '.join(how.pooling)} pooling",
        "normalised" if how.normalize else "not normalised",
        *([f"texts of up to {how.max_tokens} tokens"] if how.max_tokens else []),
        *([f"prompts: {', '.join(how.prompts)}"] if how.prompts else []),
    ]
    return f"embed: {', '.join(parts)}"


def _findings(info: "ModelInfo") -> list[tuple[str, str]]:
    defaults = ", ".join(
        f"{name} = {reprlib.repr(value)}" for name, value in info.generation_defaults.items()
    )
    return [
        *_summary(info, f"plugin {info.plugin}", info.era),
        ("made to", "" if info.task == "generate" else _purpose(info)),
        ("defaults", defaults),
        *(("assumed", f"{each.key} = {each.value}: {each.grounds}") for each in info.assumptions),
        *(("not", f"{each.architecture} in {each.format}: {each.reason}") for each in info.dropped),
    ]


def _header(model: str, reading: "ReadOptions", refusal: Error) -> "Header":
    from framework.loading.finding import read_header

    with contextlib.suppress(Error):
        if header := read_header(model, reading):
            return header
    raise refusal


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

    chosen = options.pick(ReadOptions, given)
    reading, refusal = ReadOptions(**chosen), None
    info: ModelInfo | Header
    try:
        info = settled_model(model, reading).info() if probe else framework.sniff(model, **chosen)
        rows, more = _findings(info), {}
    except (UnsupportedError, FormatError, NotFoundError, PluginError) as error:
        info, refusal = _header(model, reading, error), error
        rows, more = _summary(info, "no plugin runs it"), {"plugin": None, "refusal": str(error)}
    if as_json:
        fields = attrs.asdict(info, filter=lambda field, _: field.name != "metadata")
        write(json.dumps(_plain(fields | more | {"metadata": dict(info.metadata)}), indent=2) + "\n")
    else:
        write("".join(f"{label:<14}{text}\n" for label, text in rows if text))
    if metadata and not as_json:
        brief = reprlib.Repr()
        brief.maxstring = 80
        write(
            "\n" + "".join(f"{key} = {brief.repr(_plain(value))}\n" for key, value in info.metadata.items())
        )
    if refusal:
        # A file that does not fit its own architecture is not sound. One that is no model may well be.
        is_model = info.architecture and info.metadata.get("general.type", "model") == "model"
        if is_model and not isinstance(refusal, UnsupportedError):
            raise refusal
        note(f"it cannot be run: {refusal}", "yellow")
