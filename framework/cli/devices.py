import functools
import re
from typing import Any

import click

from framework.cli.terminal import note, write


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(each) for each in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected proportions such as 3,1, not {text!r}") from None


def _joined(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> str | None:
    return ",".join(lists) if lists else None


def _patterns(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> dict[str, str] | None:
    """Only a comma after a device parts two pairs, since a pattern may hold one too."""
    if not all(re.search(r"=\w+\Z", each) for each in lists):
        raise click.BadParameter("expected PATTERN=DEVICE")
    patterns: dict[str, str] = {}
    for pattern, device in re.findall(r"(.*?)=(\w+)(?:,|\Z)", ",".join(lists), re.DOTALL):
        patterns.setdefault(pattern, device)
    return patterns or None


def _layers(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None or text == "auto" else -1 if text == "all" else int(text)
    except ValueError:
        raise click.BadParameter(f"expected a number, all or auto, not {text!r}") from None


_rpc_option = click.option(
    "--rpc", multiple=True, metavar="HOST:PORT,...", callback=_joined, help="Use the workers there."
)

# For every command that loads a model.
device_options: tuple[Any, ...] = (
    click.option(
        "-dev",
        "--device",
        multiple=True,
        metavar="NAME,...",
        callback=_joined,
        help="auto, cpu, or some of what `framework devices` lists.  [default: auto]",
    ),
    click.option(
        "-ngl",
        "--gpu-layers",
        "--n-gpu-layers",
        metavar="N",
        callback=_layers,
        help="How many layers go to the devices, or `all`.  [default: those that fit]",
    ),
    click.option("--main-device", metavar="NAME", help="Fill this one first; it computes the logits."),
    click.option(
        "-ts", "--tensor-split", metavar="N,...", callback=_numbers, help="Each device's share of the layers."
    ),
    click.option(
        "-ot",
        "--override-tensor",
        "tensor_devices",
        multiple=True,
        metavar="PATTERN=DEVICE,...",
        callback=_patterns,
        help="Put the tensors whose names match there. Repeatable.",
    ),
    click.option("-cmoe", "--cpu-moe", is_flag=True, default=None, help="Keep all experts on the CPU."),
    click.option(
        "-ncmoe",
        "--n-cpu-moe",
        type=int,
        metavar="N",
        help="Keep the experts of the first N layers on the CPU.  [default: those that do not fit]",
    ),
    click.option(
        "--offload-batch",
        type=int,
        metavar="N",
        help="Send the CPU's weights to a device for passes of N tokens or more; 0 never does.  "
        "[default: where that is faster]",
    ),
    _rpc_option,
    click.option("--rpc-timeout", type=float, help="Seconds to wait for a worker.  [default: 120]"),
    click.option("--numa", metavar="POLICY", help="distribute or isolate."),
)


def without_missing_gpu(loading: dict[str, Any]) -> dict[str, Any]:
    """People give -ngl 99 on every machine. Beside a flag that names a device, it is meant in earnest."""
    device = loading.get("device", "auto").lower()
    if device == "none":  # llama.cpp's word
        loading = {**loading, "device": (device := "cpu")}
    is_earnest = device not in ("auto", "cpu") or loading.keys() & {"rpc", "main_device", "tensor_split"}
    layers = loading.get("gpu_layers") or 0
    if layers == 0 or layers < -1 or is_earnest:  # `load` refuses a wrong count
        return loading
    from framework.runtime.devices.device import accelerators
    from framework.runtime.devices.opening import list_devices

    if device == "auto":
        if accelerators(list_devices()):
            return loading
        _say_no_gpu()
    return {name: value for name, value in loading.items() if name != "gpu_layers"}


@functools.cache
def _say_no_gpu() -> None:
    note(
        "there is no GPU, so the model runs on the CPU; `framework backends add` adds a GPU's backend",
        "yellow",
    )


@click.command("devices")
@_rpc_option
def command(rpc: str | None) -> None:
    """List the devices, with their memory."""
    from framework.runtime.devices.device import gibibytes
    from framework.runtime.devices.opening import list_devices

    for each in list_devices(rpc or ()):
        memory = f"{gibibytes(each.free_bytes):>11} free of {gibibytes(each.total_bytes):>11}"
        write(f"{each.name:<10}{each.kind:<12}{memory}  {each.description}\n")
