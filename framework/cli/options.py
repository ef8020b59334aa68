"""Options that several commands share. Their defaults and checks are the library's."""

import json
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import click

import framework
from framework.cli.terminal import progress_bar
from framework.errors import FormatError, NotFoundError

if TYPE_CHECKING:
    from framework.model import Model

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _overrides(_: click.Context, __: click.Parameter, pairs: Collection[str]) -> dict[str, Any] | None:
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, not {pair!r}")
        try:
            overrides[key] = json.loads(text)
        except ValueError:
            overrides[key] = text
    return overrides or None


def option(*names: str, **settings: Any) -> Decorator:
    """Unset unless given, so that the library's default holds."""
    return click.option(*names, default=None, **settings)


read_options = together(
    option("--architecture", metavar="NAME", help="Read the file only as this architecture."),
    option("--format", metavar="NAME", help="Read the file only in this format, as `inspect` names it."),
    option("--plugin", metavar="NAME", help="Let only this plugin read the file."),
    option("--tokenizer", metavar="PATH", help="Take the tokenizer from here, in place of the model's own."),
    click.option(
        "--override",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_overrides,
        help="Replace a setting of the file, such as rope.freq_base=1e6.",
    ),
)

lora_options = together(
    click.option("--lora", multiple=True, metavar="PATH", help="Apply a LoRA adapter. Repeatable."),
    click.option(
        "--lora-scaled",
        multiple=True,
        type=(str, float),
        metavar="PATH STRENGTH",
        help="The same, at another strength than 1.",
    ),
    option("--lora-reorder", is_flag=True, help="The adapters' Q and K rows are in Hugging Face's order."),
)

load_options = together(
    option("-c", "--context-length", "--ctx-size", type=int, help="In tokens.  [default: the model's own]"),
    option("-b", "--batch-size", type=int, help="Tokens in a forward pass.  [default: 256]"),
    option("-t", "--threads", type=int, help="[default: the cores available]"),
    option("--quantize", metavar="TYPE", help="Quantise while loading: q8_0, q4_k_m, q4_0, ..."),
    option("--cache-type", metavar="TYPE", help="f16, f32 or q8_0.  [default: f16]"),
    option("--mmap/--no-mmap", help="Map the file, or read it.  [default: mmap]"),
    option("--mlock", is_flag=True, help="Keep the weights from being swapped out."),
    option("--check-tensors", is_flag=True, help="Refuse weights that hold NaN."),
    option("--kernels", metavar="NAME", help="One of those that --version lists.  [default: the fastest]"),
    lora_options,
    read_options,
)

generation_options = together(
    option(
        "-n", "--max-tokens", "--n-predict", type=int, help="[default: until the model or the context ends]"
    ),
    option(
        "--temp", "--temperature", "temperature", type=float, help="0 takes the best token.  [default: 0.8]"
    ),
    option("--top-k", type=int, help="0 for all.  [default: 40]"),
    option("--top-p", type=float, help="[default: 0.95]"),
    option("--repeat-penalty", "repetition_penalty", type=float, help="[default: 1, none]"),
    option("--repeat-last-n", "repetition_window", type=int, help="The penalty's window.  [default: 64]"),
    option("-s", "--seed", type=int, help="[default: random]"),
    click.option("--stop", multiple=True, metavar="TEXT", help="End before this text. Repeatable."),
    option("--ignore-eos", is_flag=True, help="Never let the model end the text."),
)

prompt_options = together(
    option("-p", "--prompt", metavar="TEXT"),
    option("-f", "--file", type=Path, help="Read the text from a UTF-8 file.  [default: a pipe]"),
)


def pick(kind: type[attrs.AttrsInstance], given: dict[str, Any]) -> dict[str, Any]:
    """The given values of `kind`'s fields."""
    return {name: given[name] for name in attrs.fields_dict(kind) if given.get(name) is not None}


def adapters(given: dict[str, Any]) -> "list[framework.Adapter] | None":
    """What `lora_options` ask for, as the option `lora`."""
    chosen = [*((path, 1.0) for path in given.get("lora", ())), *given.get("lora_scaled", ())]
    reorder = bool(given.get("lora_reorder"))
    if reorder and not chosen:
        raise click.UsageError("--lora-reorder needs an adapter: give --lora PATH")
    return [framework.Adapter(path, strength=strength, reorder=reorder) for path, strength in chosen] or None


def load_model(location: str, given: dict[str, Any]) -> "Model":
    from framework.options import LoadOptions

    loading = pick(LoadOptions, {**given, "lora": adapters(given)})
    with progress_bar("Loading") as progress:
        return framework.load(location, progress=progress, **loading)


def read_prompt(prompt: str | None, file: Path | None) -> str:
    if prompt is not None and file is not None:
        raise click.UsageError("give the text with -p or with -f, not both")
    if prompt is not None:
        return prompt
    if file is None and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("give the text with -p TEXT, with -f FILE or through a pipe")
    name = file or "the standard input"
    try:
        with open(file or sys.stdin.fileno(), encoding="utf-8-sig", closefd=bool(file)) as stream:
            return stream.read()
    except OSError as error:
        raise NotFoundError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise FormatError(f"{name} has another encoding than UTF-8 ({error}); save it as UTF-8") from None
