"""llama.cpp's flags, put into ours before a command reads them, or refused by their own names."""

import os
import re
from collections.abc import Callable, Iterator

import click

from framework.cli.terminal import note
from framework.loading.hub_names import on_the_hub

_FILE, _KEYS, _VALUES = "--hf-file", "--cache-type-k", "--cache-type-v"
_SPELLINGS = {
    "--hf-repo": "-hf -hfr",
    _FILE: "-hff",
    "--hf-token": "-hft",
    "--flash-attn": "-fa",
    _KEYS: "-ctk",
    _VALUES: "-ctv",
    "--parallel": "-np",
    "--ubatch-size": "-ub",
    "--threads-batch": "-tb",
    "--cont-batching": "-cb",
    "--conversation": "-cnv",
    "--no-conversation": "-no-cnv",
    "--alias": "-a",
    "--single-turn": "-st",
    "--kv-unified": "-kvu",
    "--mmproj": "-mm",
    "--model-url": "-mu",
    "--split-mode": "-sm",
    "--main-gpu": "-mg",
    "--reasoning": "-rea",
    "--system-file": "-sysf --system-prompt-file",
    "--interactive-first": "-if",
    "--json-schema": "-j",
    "--json-schema-file": "-jf",
}
_LONG = {other: flag for flag, others in _SPELLINGS.items() for other in others.split()}
# None leaves the choice to the program.
SWITCHES: dict[str, bool | None] = {
    **dict.fromkeys(("on", "true", "yes", "enabled", "1"), True),
    **dict.fromkeys(("off", "false", "no", "disabled", "0"), False),
    **dict.fromkeys(("auto", "-1")),
}

# They ask for what is always so.
_ALWAYS = {"--jinja", "--cont-batching", "--kv-unified", "--no-warmup", "--no-mmproj", "--no-context-shift"}
_ALWAYS |= {"--metrics", "--embedding", "--embeddings", "--rerank", "--reranking", "--no-conversation"}
_ALWAYS |= {"--simple-io", "--cache-prompt", "--op-offload"}
# They take a value, and change no result.
_IDLE = {
    "--parallel": "requests are computed together as they come, each with the whole context",
    "--ubatch-size": "-b sets the size of a pass",
    "--threads-batch": "-t sets the threads of every pass",
    "--cache-reuse": "every prompt starts from the closest text in the cache",
}
_PLAIN = {"--context-shift": ["--overflow", "shift"], "--no-op-offload": ["--offload-batch", "0"]}
_VALUED: dict[str, Callable[[str], list[str]]] = {
    "--override-kv": lambda value: ["--override", re.sub("=(int|float|bool|str):", "=", value, count=1)],
    "--rope-freq-base": lambda value: ["--override", f"rope.freq_base={value}"],
}
_REFUSED = {
    "--alias": "a model has aliases only in `framework serve`",
    "--conversation": "`framework chat` holds a conversation",
    "--single-turn": "`framework chat -p TEXT` answers one message",
    "--no-jinja": "templates are always Jinja, and --template NAME chooses a built-in one",
    "--mmproj": "images are not implemented; without it, the model runs on text",
    "--model-url": "give the address as MODEL, if it is on the Hugging Face hub",
    "--split-mode": "layers are shared out whole; see --device and --tensor-split",
    "--main-gpu": "--main-device takes a name that `framework devices` lists",
}


def takes_no_value(flag: str) -> bool:
    """Of those that only llama.cpp has."""
    return _LONG.get(flag, flag) in {*_ALWAYS, *_PLAIN, "--offline"}


def turning_off(flag: str) -> list[str]:
    """The opposite of one of those, if it means anything here."""
    opposite = _LONG.get(flag, flag).replace("--", "--no-", 1)
    return [opposite] if opposite in _PLAIN or opposite in _REFUSED else []


def in_our_flags(command: click.Command, arguments: list[str], context: click.Context) -> list[str]:
    return list(_Reading(command, arguments, context).arguments())


class _Reading:
    def __init__(self, command: click.Command, arguments: list[str], context: click.Context) -> None:
        self._context = context
        self._rest = arguments[::-1]
        self._gathered: dict[str, str] = {}
        # How many values each of the command's own flags takes.
        self._own = {
            flag: 0 if each.is_flag or each.count else each.nargs
            for each in command.get_params(context)
            if isinstance(each, click.Option)
            for flag in (*each.opts, *each.secondary_opts)
        }
        self._takes_model = "--architecture" in self._own

    def arguments(self) -> Iterator[str]:
        translated = []
        while self._rest and self._rest[-1] != "--":
            translated += self._next()
        yield from self._model()
        yield from self._cache_type()
        yield from translated + self._rest[::-1]

    def _next(self) -> list[str]:
        argument = self._rest.pop()
        typed, equals, value = argument.partition("=")
        flag = typed.replace("_", "-")
        long = flag if flag in self._own else _LONG.get(flag, flag)
        if long == "--reasoning" and long in self._own and (switch := value or self._switch()) in SWITCHES:
            return {True: [long], False: ["--no-reasoning"], None: []}[SWITCHES[switch]]
        if long in self._own:
            values = (self._rest.pop() for _ in range(self._own[long] - bool(equals)) if self._rest)
            return [long + equals + value, *values]
        if self._takes_model and (ours := self._translated(long, typed, equals, value)) is not None:
            return ours
        # The parser would read -ctx as -c with the value "tx", and -hx as a call for help.
        is_cluster = all(self._own.get(f"-{letter}") == 0 and letter != "h" for letter in flag[1:-1])
        if re.fullmatch("-[a-z][a-z-]+", flag) and not (is_cluster and f"-{flag[-1]}" in self._own):
            raise click.NoSuchOption(typed, ctx=self._context)
        return [argument]

    def _translated(self, flag: str, typed: str, equals: str, attached: str) -> list[str] | None:
        def value() -> str:
            if not equals and not self._rest:
                raise click.UsageError(f"{typed} needs a value", self._context)
            return attached if equals else self._rest.pop()

        if flag in _REFUSED:
            raise click.UsageError(f"there is no {typed} here: {_REFUSED[flag]}", self._context)
        if flag == "--no-conversation" and self._context.command.name == "chat":
            raise click.UsageError(
                f"there is no {typed} here: `framework run` continues a text", self._context
            )
        if flag in ("--hf-repo", _FILE, _KEYS, _VALUES):
            self._gathered[flag] = value()
        elif flag == "--hf-token":
            os.environ["HF_TOKEN"] = value()
        elif flag == "--offline":
            os.environ["HF_HUB_OFFLINE"] = "1"
        elif flag == "--flash-attn":  # there is one attention, which never stores its scores
            _ = equals or self._switch()
        elif flag in _IDLE:
            note(f"{typed} {value()} is not needed: {_IDLE[flag]}", "dim")
        elif flag not in _ALWAYS:
            ours = _VALUED[flag](value()) if flag in _VALUED else _PLAIN.get(flag)
            return ours if ours and ours[0] in self._own else None
        return []

    def _switch(self) -> str:
        return self._rest.pop() if self._rest and self._rest[-1] in SWITCHES else "on"

    def _model(self) -> list[str]:
        repo, file = self._gathered.get("--hf-repo"), self._gathered.get(_FILE)
        if file and not repo:
            raise click.UsageError("--hf-file needs a repository: give -hf OWNER/REPO", self._context)
        if repo is None:
            return []
        return [on_the_hub(f"{re.sub(':[^/]*$', '', repo)}:{file}" if file else repo)]

    def _cache_type(self) -> list[str]:
        kinds = [self._gathered[flag].lower() for flag in (_KEYS, _VALUES) if flag in self._gathered]
        if len(set(kinds)) > 1:
            raise click.UsageError("keys and values have one type here; give the same to both", self._context)
        if len(kinds) == 1:
            note(f"keys and values have one type here, so both are {kinds[0]}", "dim")
        return ["--cache-type", kinds[0]] if kinds else []
