"""Options that several commands share. Their defaults and checks are the library's."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import click

import framework
from framework.cli.devices import device_options, without_missing_gpu
from framework.cli.terminal import progress_bar
from framework.generation.options import GenerationOptions
from framework.validation import our_names

if TYPE_CHECKING:
    from framework.api.model import Model
    from framework.text.tokenizer import Tokenizer

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def section(title: str, *decorators: Decorator) -> Callable[[Command], Command]:
    """Options that the help of a `Sectioned` command lists under `title`."""

    def apply(command: Command) -> Command:
        before = len(getattr(command, "__click_params__", ()))
        command = together(*decorators)(command)
        for added in vars(command)["__click_params__"][before:]:
            added.section = title
        return command

    return apply


class Sectioned(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            meant = our_names(attrs.fields_dict(GenerationOptions)).get(
                error.option_name.lstrip("-").replace("-", "_")
            )
            flags = (flag for each in self.params if each.name == meant for flag in each.opts)
            if ours := next((flag for flag in flags if flag.startswith("--")), None):
                ctx.fail(f"No such option {error.option_name!r}. Did you mean {ours!r}?")
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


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


def unset_by(*values: int) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A callback for the numbers with which llama.cpp's users ask for the default."""
    return lambda _, __, value: None if value in values else value


class Size(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A number of bytes. K, M, G and T are powers of 1024, also with iB; with B they are powers of 1000."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(
            r"(\d{1,20}|\d{0,20}\.\d+(?= ?[kmgt])) ?(?:([kmgt])(ib|b)?|b)?", str(value).lower()
        )
        if not found:
            self.fail(f"expected a size such as 2G, 512MiB or 1000000, not {value!r}", param, ctx)
        power = "kmgt".index(found[2]) + 1 if found[2] else 0
        return int(Decimal(found[1]) * (1000 if found[3] == "b" else 1024) ** power)


def option(*names: str, **settings: Any) -> Decorator:
    """Unset unless given, so that the library's default holds."""
    return click.option(*names, default=None, **settings)


read_options = together(
    option("--architecture", metavar="NAME", help="Read the file only as this architecture."),
    option("--format", metavar="NAME", help="Read the file only in this format, as `inspect` names it."),
    option("--plugin", metavar="NAME", help="Let only this plugin read the file."),
    option("--revision", metavar="NAME", help="Of a model on the hub: a branch, a tag or a commit."),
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
    option("--lora-reorder", is_flag=True, help="For a ggla adapter whose rows are in Hugging Face's order."),
)

_loading_options = section(
    "Loading",
    option(
        "-c",
        "--context-length",
        "--ctx-size",
        type=int,
        callback=unset_by(0),
        help="In tokens.  [default: the model's own]",
    ),
    option("-b", "--batch-size", type=int, help="Tokens in a forward pass.  [default: 256 to 1024]"),
    option("-t", "--threads", type=int, callback=unset_by(-1), help="[default: the cores available]"),
    option("--quantize", metavar="TYPE", help="Quantise while loading: q8_0, q4_k_m, q4_0, ..."),
    option("--cache-type", metavar="TYPE", help="f16, f32 or q8_0.  [default: f16 for most models]"),
    option(
        "--cache-bytes", type=Size(), help="For all caches together, as 2G.  [default: what can be spared]"
    ),
    option("--prefix-cache-bytes", type=Size(), help="Of that, for texts that may come again; 0 keeps none."),
    option("--memory-f32", is_flag=True, help="The same as --cache-type f32."),
    option("--mmap/--no-mmap", help="Read what has no room in memory from the file.  [default: mmap]"),
    option("--mlock", is_flag=True, help="Keep the weights from being swapped out."),
    option("--check-tensors", is_flag=True, help="Refuse weights that hold NaN."),
    option("--kernels", metavar="NAME", help="One of those that --version lists.  [default: the fastest]"),
    option(
        "--draft",
        "-md",
        "--model-draft",
        metavar="MODEL",
        help="What guesses ahead: auto, lookup, none, or a smaller model.  [default: auto]",
    ),
    lora_options,
    read_options,
)

load_options = together(_loading_options, section("Devices", *device_options))

model_argument = together(
    click.argument("model", required=False, metavar="MODEL"),
    option("-m", "--model", "named_model", metavar="MODEL", help="Another way to give MODEL."),
)

_chat_flags = (
    option(
        "--template",
        "--chat-template",
        metavar="NAME",
        help="chatml, alpaca, vicuna, llama2, llama3, dolly, starchat or rwkv.  [default: the model's own]",
    ),
    option("--template-file", "--chat-template-file", type=Path, help="Read a Jinja template from here."),
    option("--reasoning/--no-reasoning", help="Reason before answering.  [default: as the template has it]"),
    option("--reasoning-effort", metavar="EFFORT", help="none, minimal, low, medium, high, xhigh or max."),
    option(
        "--reasoning-budget",
        type=int,
        callback=unset_by(-1),
        help="End the reasoning after so many tokens.  [default: -1, no bound]",
    ),
)
chat_options = section("Replies", *_chat_flags)

prompt_options = together(
    option("-p", "--prompt", metavar="TEXT", help="The text."),
    option("-f", "--file", type=Path, help="Read the text from a UTF-8 file.  [default: a pipe]"),
)


def pick(kind: type[attrs.AttrsInstance], given: dict[str, Any]) -> dict[str, Any]:
    """The given values of `kind`'s fields."""
    return {name: given[name] for name in attrs.fields_dict(kind) if given.get(name) is not None}


def model_location(given: dict[str, Any]) -> str:
    """What `model_argument` was given."""
    found: list[str] = [given[name] for name in ("model", "named_model") if given[name] is not None]
    if len(found) != 1:
        raise click.UsageError(
            "give one MODEL: a file, a folder, a hub name, or one that `framework models` lists"
        )
    return found[0]


def model_and_texts(given: dict[str, Any], texts: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """For a command whose further arguments are texts. After -m, the first is one too."""
    if given["named_model"] is not None and given["model"] is not None:
        return given["named_model"], (given["model"], *texts)
    return model_location(given), texts


def adapters(given: dict[str, Any]) -> "list[framework.Adapter] | None":
    """What `lora_options` ask for, as the option `lora`."""
    chosen = [*((path, 1.0) for path in given.get("lora", ())), *given.get("lora_scaled", ())]
    reorder = bool(given.get("lora_reorder"))
    if reorder and not chosen:
        raise click.UsageError("--lora-reorder needs an adapter: give --lora PATH")
    return [framework.Adapter(path, strength=strength, reorder=reorder) for path, strength in chosen] or None


def loading(given: dict[str, Any]) -> dict[str, Any]:
    """What `load_options` ask of `load`."""
    from framework.runtime.options import LoadOptions

    chosen = pick(LoadOptions, {**given, "lora": adapters(given)})
    if given.get("memory_f32"):
        chosen["cache_type"] = "f32"
    if chosen.get("draft") == "none":
        chosen["draft"] = None
    return without_missing_gpu(chosen)


def load_model(location: str, given: dict[str, Any]) -> "Model":
    return load_with(location, loading(given))


def load_with(location: str, chosen: Mapping[str, Any]) -> "Model":
    with progress_bar("Loading") as progress:
        return framework.load(location, progress=progress, **chosen)


def listed_tokens(tokenizer: "Tokenizer", ids: list[int]) -> str:
    """A line for each."""
    texts = (tokenizer.piece(each, special=True).decode(errors="backslashreplace") for each in ids)
    return "".join(f"{each:>7}  {piece!r}\n" for each, piece in zip(ids, texts, strict=True))
