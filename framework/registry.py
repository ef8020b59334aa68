"""Finds plugins and asks them things, one at a time, so that a broken one stops nothing else."""

import functools
import importlib.metadata
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pluggy

from framework import hooks
from framework.errors import Error, PluginError
from framework.formats import builtin
from framework.runtime.library import extension_problem

if TYPE_CHECKING:
    from framework.plugin.architecture import Architecture

ENTRY_POINT_GROUP = "framework.plugins"
_CORE = "(core)"

logger = logging.getLogger(__name__)


class Registry:
    """A set of plugins. `load` and its relatives use the installed ones unless given a registry."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._manager.register(builtin, _CORE)
        self.problems: dict[str, str] = {}  # why a plugin does not work, by its name

    @classmethod
    def installed(cls) -> "Registry":
        registry = cls()
        for entry in sorted(importlib.metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda e: e.name):
            try:
                registry.register(entry.load(), entry.name)
            except Exception as error:
                registry.problems[entry.name] = _reason(error)
        return registry

    def register(self, plugin: object, name: str) -> None:
        """Adds a module or an object that implements hooks."""
        if self._manager.has_plugin(name) or self._manager.is_registered(plugin):
            raise PluginError(f"the plugin {name} is already registered")
        try:
            self._manager.register(plugin, name)
            self._manager.check_pending()
        except pluggy.PluginValidationError as error:
            self._manager.unregister(plugin)
            raise PluginError(f"the plugin {name} does not fit the hooks: {error}") from error

    def ask(self, hook: str, **arguments: Any) -> Iterator[tuple[str, Any]]:
        """(plugin name, answer) for each plugin that has one, the core last.

        A `framework.Error` is a plugin's verdict on the input and passes through. Anything else is its bug.
        """
        for implementation in reversed(getattr(self._manager.hook, hook).get_hookimpls()):
            try:
                answer = implementation.function(*(arguments[name] for name in implementation.argnames))
                if isinstance(answer, Iterator):
                    answer = list(answer)
            except Error:
                raise
            except Exception as error:
                self.report(implementation.plugin_name, hook, error)
            else:
                if answer is not None:
                    yield implementation.plugin_name, answer

    def report(self, plugin: str, doing: str, error: Exception) -> None:
        self.problems[plugin] = f"{doing} raised {_reason(error)}"
        logger.info("the plugin %s failed", plugin, exc_info=error)

    def plugins(self) -> "dict[str, list[Architecture]]":
        """Every plugin, broken ones too, with its architectures. No extension is loaded."""
        offered = {name: list(found) for name, found in self.ask("architectures")}
        for name, found in offered.items():
            for problem in filter(None, (extension_problem(each.extension) for each in found)):
                self.problems[name] = problem
        names = {name for name, _ in self._manager.list_name_plugin()} | self.problems.keys()
        return {name: offered.get(name, []) for name in sorted(names - {_CORE})}

    def architectures(self) -> "dict[str, Architecture]":
        """The architectures that can be run, by name."""
        found = (each for offered in self.plugins().values() for each in offered)
        return {each.name: each for each in found if not extension_problem(each.extension)}


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


@functools.cache
def default_registry() -> Registry:
    return Registry.installed()


def architectures() -> "dict[str, Architecture]":
    """The installed architectures, by name."""
    return default_registry().architectures()
