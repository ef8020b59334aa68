"""Writes the project of a new plugin, from the templates in `project`."""

import re
import string
from pathlib import Path

from framework.errors import OptionError, WriteError
from framework.loading.registry import default_registry

_TEMPLATES = Path(__file__).with_name("project")
_NAME = re.compile(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*")
_LONGEST_NAME = 40


def write_project(name: str, folder: Path) -> None:
    """`name` becomes the plugin's, the architecture's in GGUF files, and the `model_type` of checkpoints."""
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise OptionError(
            f"a plugin's name is up to {_LONGEST_NAME} lower-case letters and digits, with - or _ between "
            f"words, such as olmo2; {name!r} is not one"
        )
    identifier = name.replace("-", "_")
    registry = default_registry()
    for plugin, architectures in registry.plugins().items():
        if registry.is_bundled(plugin):
            continue  # the new one will go before it
        taken = {plugin.replace("-", "_")}
        for each in architectures:
            taken.update(each.gguf_names, *(translation.model_types for translation in each.huggingface))
        if taken & {name, identifier}:
            raise OptionError(f"the installed plugin {plugin} already uses the name {name}; choose another")
    package = f"framework_{identifier}"
    if package in registry.packages():
        package += "_plugin"  # or installing it would overwrite that one's files
    words = {
        "name": name,
        "identifier": identifier,
        "package": package,
        "Name": identifier.title().replace("_", ""),
    }
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise OptionError(f"{folder} exists and is not an empty folder; give another one")
        for template in _TEMPLATES.rglob("*.in"):
            relative = str(template.relative_to(_TEMPLATES).with_suffix(""))
            path = folder / relative.replace("PACKAGE", package).replace("NAME", identifier)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(string.Template(template.read_text()).substitute(words))
    except OSError as error:
        raise WriteError(f"cannot write {folder}: {error.strerror}") from None
