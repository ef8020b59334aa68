"""Finds plugins and asks them things, one at a time, so that a broken one stops nothing else."""

import contextlib
import functools
import importlib.metadata
import logging
import reprlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pluggy

from framework.errors import Error, OptionError, PluginError, raise_if_out_of_memory
from framework.formats import gguf
from framework.formats.container import Container, Source
from framework.loading import containers
from framework.loading.importing import importing
from framework.native.library import extension_problem
from framework.plugin import hooks
from framework.plugin.architecture import Architecture, Reading
from framework.plugin.reply_forms import ReplyForm
from framework.text.splitting import PreTokenizer
from framework.text.vocabulary import Vocabulary
from framework.validation import suggestion

ENTRY_POINT_GROUP = "framework.plugins"
# Others call their packages framework_NAME, so a new one of ours with such a name would overwrite theirs.
_LATER_PACKAGES = "ggml_framework_"
_FIRST, _THEIRS, _LATER = range(3)
_CORE = "(core)"
_OUR_DISTRIBUTION = "ggml-framework"

logger = logging.getLogger(__name__)


def _list_of(kind: type) -> Callable[[Any], bool]:
    return lambda answer: isinstance(answer, list) and all(isinstance(each, kind) for each in answer)


def _named(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda answer: (
        isinstance(answer, Mapping) and all(isinstance(key, str) and fits(answer[key]) for key in answer)
    )


def _is_tokenizer(answer: Any) -> bool:
    from framework.text.tokenizer import Tokenizer

    return isinstance(answer, Tokenizer)


def _are_commands(answer: Any) -> bool:
    import click

    return _list_of(click.Command)(answer)


_TEXTS = ("a mapping from names to text", _named(lambda each: isinstance(each, str)))
_ANSWERS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "adjust_vocabulary": ("a Vocabulary", lambda answer: isinstance(answer, Vocabulary)),
    "architectures": ("a list of Architecture", _list_of(Architecture)),
    "build_tokenizer": ("a Tokenizer", _is_tokenizer),
    "chat_templates": _TEXTS,
    "commands": ("a list of click commands", _are_commands),
    "formats": _TEXTS,
    "open_container": ("a Container", lambda answer: isinstance(answer, Container)),
    "pre_tokenizers": (
        "a mapping from names to PreTokenizer",
        _named(lambda each: isinstance(each, PreTokenizer)),
    ),
    "read_model": ("a list of Reading", _list_of(Reading)),
    "reply_form": ("a ReplyForm", lambda answer: isinstance(answer, ReplyForm)),
    "samplers": ("a mapping from names to functions", _named(callable)),
}


class Registry:
    """A set of plugins. `load` and its relatives use the installed ones unless given a registry."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._manager.register(containers, _CORE)
        self.problems: dict[str, str] = {}  # why a plugin does not work, by its name
        self.import_errors: dict[str, BaseException] = {}
        self._entries: dict[str, importlib.metadata.EntryPoint] = {}

    @classmethod
    @importing()
    def installed(cls, only: Iterable[str] | None = None) -> "Registry":
        """With every installed plugin, or with `only` these, in which case no other is imported."""
        entries = _entry_points()
        names = list(entries) if only is None else [only] if isinstance(only, str) else list(only)
        registry = cls()
        for name in dict.fromkeys(names):
            if name not in entries:
                raise OptionError(f"no plugin named {name!r} is installed{suggestion(str(name), entries)}")
            try:
                registry.register(entries[name].load(), name)
                registry._entries[name] = entries[name]
            except (Exception, SystemExit) as error:
                raise_if_out_of_memory(error)
                registry.problems[name], registry.import_errors[name] = reason_of(error), error
        return registry

    def register(self, plugin: object, name: str) -> None:
        """Adds a module or an object that implements hooks."""
        if not isinstance(name, str) or not name:
            raise OptionError(f"a plugin's name must be text, not {reprlib.repr(name)}")
        is_later_one_of_ours = name in self._entries and _seniority(self._entries[name]) == _LATER
        if is_later_one_of_ours and not self._manager.is_registered(plugin):
            self._rename(name, f"{name}@{_OUR_DISTRIBUTION}")
        if self._manager.has_plugin(name) or self._manager.is_registered(plugin):
            raise PluginError(f"the plugin {name} is already registered")
        try:
            self._manager.register(plugin, name)
            implemented = [caller.name for caller in self._manager.get_hookcallers(plugin) or ()]
            for hook in implemented:
                if hook not in _ANSWERS:
                    raise ValueError(f"there is no hook named {hook}{suggestion(hook, _ANSWERS)}")
            if not implemented:
                raise ValueError("it implements none; mark each with @hookimpl")
        except (pluggy.PluginValidationError, ValueError) as error:
            self._manager.unregister(name=name)
            raise PluginError(f"the plugin {name} does not fit the hooks: {error}") from error
        self.problems.pop(name, None)
        self.import_errors.pop(name, None)

    def _rename(self, name: str, new: str) -> None:
        self._manager.register(self._manager.unregister(name=name), new)
        self._entries[new] = self._entries.pop(name)
        self.problems.pop(name, None)

    def is_bundled(self, plugin: str) -> bool:
        return plugin in self._entries and _owner(self._entries[plugin]) == _OUR_DISTRIBUTION

    def ask(
        self, hook: str, bugs: dict[str, BaseException] | None = None, /, **arguments: Any
    ) -> Iterator[tuple[str, Any]]:
        """(plugin name, answer) for each plugin that has one, the core last.

        A `framework.Error` is a plugin's verdict on the input, raised if no other plugin has anything to say.
        Anything else is its bug, which is reported, and put in `bugs`.
        """
        verdict: Error | None = None
        answered = False
        for implementation in reversed(getattr(self._manager.hook, hook).get_hookimpls()):
            try:
                given = (arguments[name] for name in implementation.argnames)
                answer = _checked(hook, implementation.function(*given))
            except (Exception, SystemExit) as error:
                if arguments and isinstance(error, Error) and not isinstance(error, PluginError):
                    verdict = verdict or error
                else:
                    self.report(implementation.plugin_name, hook, error)
                    if bugs is not None:
                        bugs[implementation.plugin_name] = error
            else:
                if answer is not None:
                    answered = answered or answer != []
                    yield implementation.plugin_name, answer
        if verdict and not answered:
            raise verdict

    def report(self, plugin: str, doing: str, error: BaseException) -> None:
        raise_if_out_of_memory(error)
        self.problems[plugin] = f"{doing} raised {reason_of(error)}"
        logger.info("the plugin %s failed", plugin, exc_info=error)

    def check(self) -> dict[str, str]:
        """Tries the hooks, on a file that is nobody's where they need one, and returns `problems`."""
        from framework.formats.gguf_writer import header

        for hook in "chat_templates", "commands", "formats", "pre_tokenizers", "samplers":
            list(self.ask(hook))
        with tempfile.TemporaryDirectory() as folder:
            source = Source((Path(folder, "nothing.gguf"),))
            source.path.write_bytes(header({"general.architecture": "nothing"}, {}))
            with contextlib.suppress(Error):
                list(self.ask("open_container", source=source))
                list(self.ask("read_model", container=gguf.Gguf(source)))
        self.plugins()
        return self.problems

    def plugins(self) -> dict[str, list[Architecture]]:
        """Every plugin, broken ones too, with its architectures. No extension is loaded."""
        offered = dict(self.ask("architectures"))
        for name, found in offered.items():
            for problem in filter(None, (extension_problem(each.extension) for each in found)):
                self.problems[name] = problem
        names = {name for name, _ in self._manager.list_name_plugin()} | self.problems.keys()
        return {name: offered.get(name, []) for name in sorted(names - {_CORE})}

    def packages(self) -> set[str]:
        """The Python packages of the installed plugins."""
        return {entry.module.partition(".")[0] for entry in self._entries.values()}

    def architectures(self) -> dict[str, Architecture]:
        """The architectures that can be run, by name."""
        found: dict[str, Architecture] = {}
        for plugin, offered in self.plugins().items():
            for each in offered:
                is_outranked = each.name in found and self.is_bundled(plugin)
                if not is_outranked and not extension_problem(each.extension):
                    found[each.name] = each
        return found

    def formats(self) -> dict[str, str]:
        """What each container is, by the name that `ModelInfo.container` gives it."""
        return dict(sorted(each for _, offered in self.ask("formats") for each in offered.items()))


def _owner(entry: importlib.metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _seniority(entry: importlib.metadata.EntryPoint) -> int:
    """Our first plugins had their names before anyone. A later one takes no name that is in use."""
    if _owner(entry) != _OUR_DISTRIBUTION:
        return _THEIRS
    return _LATER if entry.module.startswith(_LATER_PACKAGES) else _FIRST


def _entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    """By name. Where distributions use one name, one keeps it, and another becomes name@distribution."""
    groups: dict[str, list[importlib.metadata.EntryPoint]] = {}
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        groups.setdefault(entry.name, []).append(entry)
    entries: dict[str, importlib.metadata.EntryPoint] = {}
    for name, group in sorted(groups.items()):
        if len(group) > 1:  # a distribution's name takes long to read
            group.sort(key=lambda entry: (_seniority(entry), _owner(entry)))
        entries |= {name: group[0]} | {f"{name}@{_owner(entry)}": entry for entry in group[1:]}
    return entries


def _checked(hook: str, answer: Any) -> Any:
    if isinstance(answer, Iterable) and not isinstance(answer, Mapping | str):
        answer = list(answer)
    expected, fits = _ANSWERS[hook]
    if answer is not None and not fits(answer):
        raise TypeError(f"expected {expected}, got {reprlib.repr(answer)}")
    return answer


def reason_of(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


@functools.cache
def default_registry() -> Registry:
    """The registry that serves when none is given. What is registered here holds for the whole process."""
    return Registry.installed()


def architectures() -> dict[str, Architecture]:
    """The installed architectures, by name."""
    return default_registry().architectures()
