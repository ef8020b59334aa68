"""Coverage-guided fuzzing of every container's parser, every plugin's readings and the vocabularies.

python tests/fuzz/parsers.py -max_total_time=300

The arguments are libFuzzer's. It starts from the smallest file of each kind in the corpus, if that is there.
"""

import atexit
import contextlib
import json
import logging
import random
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

PLUGINS = [path.name for path in Path(__file__).parents[2].glob("plugins/*/*framework_*")]
with atheris.instrument_imports(include=["framework", *PLUGINS]):
    import framework.loading.finding
    import framework.text.gguf

    REGISTRY = framework.Registry.installed()

from support.corpus import CORPUS  # noqa: E402
from support.damage import damaged, require_no_plugin_failed  # noqa: E402

FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, FOLDER)


def parse(data):
    path = FOLDER / "model"
    path.write_bytes(data)
    with contextlib.suppress(framework.Error):
        framework.sniff(path, registry=REGISTRY)
    with contextlib.suppress(framework.Error):
        tokenizer = framework.load_tokenizer(path, registry=REGISTRY)
        tokenizer.decode(tokenizer.encode("Hi  é 12", special=True))
    require_no_plugin_failed(REGISTRY)


def mutate(data, max_size, seed):
    """Most of a file is weights, which no parser reads, so half of the changes aim at its fields."""
    rng = random.Random(seed)
    return damaged(data, rng) if len(data) > 4 and rng.random() < 0.5 else atheris.Mutate(data, max_size)


def seed_folder():
    folder = FOLDER / "seeds"
    folder.mkdir()
    files = [
        (listing.with_name(case["file"]), f"{case['architecture']}-{case['container']}")
        for listing in CORPUS.glob("*/cases.json")
        for case in json.loads(listing.read_text())
    ]
    for kind, file in {
        kind: file for file, kind in sorted(files, key=lambda f: -f[0].stat().st_size)
    }.items():
        shutil.copyfile(file, folder / kind)
    for magic in b"lmgg", b"fmgg\1\0\0\0", b"tjgg\3\0\0\0", b"GGUF\3\0\0\0":
        (folder / magic[:4].decode()).write_bytes(magic + bytes(64))
    return folder


if __name__ == "__main__":
    logging.disable()
    arguments = [sys.argv[0], "-timeout=10", "-rss_limit_mb=4096", *sys.argv[1:], str(seed_folder())]
    atheris.Setup(arguments, parse, custom_mutator=mutate)
    atheris.Fuzz()
