"""Finds a model's predictor: in its own files, in one that the user names, or in one beside it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from framework.errors import OptionError, VersionMismatchError, blaming
from framework.formats.container import SNAPSHOTS, Source, cached_repository
from framework.loading import gguf_names
from framework.loading.identify import Identified, blaming_plugin, open_container
from framework.loading.registry import Registry
from framework.plugin.architecture import EMBEDDINGS, Checkpoint, Predictor, Reading


def own_predictor(found: Identified) -> tuple[Checkpoint, Predictor] | None:
    """The layers in the model's own files, and what its architecture makes of them."""
    return _read(found, found.reading)


def predictor_in(source: Source, found: Identified, registry: Registry) -> Predictor:
    name = found.reading.architecture.name
    with blaming(source.path):
        for _, readings in registry.ask("read_model", container=open_container(source, registry)):
            for reading in readings:
                if reading.architecture.name == name and (read := _read(found, reading)):
                    return read[1]
        raise OptionError(f"it holds no predictor for a {name} model")


def _read(found: Identified, reading: Reading) -> tuple[Checkpoint, Predictor] | None:
    describe = found.reading.architecture.predictor
    with blaming_plugin(found.plugin):
        if not (describe and (layers := reading.read_predictor())):
            return None
        table, n_vocab = layers.tensors.get(EMBEDDINGS), found.blueprint.n_vocab
        if table and table.n_rows != n_vocab:
            raise VersionMismatchError(f"it is for {table.n_rows} tokens, and this model has {n_vocab}")
        predictor = describe(found.checkpoint, layers)
        predictor.blueprint.check(predictor.tensors)
    return layers, predictor


def places_beside(found: Identified) -> list[Path]:
    """The files or checkpoints whose names say that they are this model's predictor, the best first."""
    path = Path(os.path.abspath(found.container.source.path))  # noqa: PTH100 (the hub's cache is made of links)
    with contextlib.suppress(OSError):
        return list(_checkpoints_beside(path) if path.is_dir() else _files_beside(path))
    return []


def _checkpoints_beside(folder: Path) -> Iterator[Path]:
    if repository := cached_repository(folder):
        yield from sorted(Path(f"{repository}-assistant", SNAPSHOTS).glob("*"))
    elif (beside := Path(f"{folder}-assistant")).is_dir():
        yield beside


def _files_beside(file: Path) -> Iterator[Path]:
    # Publishers give a large model's quantisations a folder each, and sometimes its predictors too.
    home = file.parents[1] if gguf_names.is_quantisation(file.parent.name) else file.parent
    folders = dict.fromkeys((file.parent, home, home / "MTP", home / "mtp"))
    paths = {
        each.name: each for folder in reversed(folders) for each in folder.glob("*.gguf") if each != file
    }
    for name in gguf_names.predictors(file.name, paths, same_publisher=bool(cached_repository(home))):
        yield paths[name]
