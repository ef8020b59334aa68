"""Damages every file of the corpus in many ways, and runs each result under a 4 GB memory cap.

python tests/fuzz/sweep.py [ROUNDS] [SEED] [PART OF A PATH]

A failure leaves the file that caused it in the folder that is printed first.
"""

import faulthandler
import json
import logging
import random
import resource
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.corpus import CORPUS, MODERN
from support.damage import damaged, require_no_plugin_failed, use

import framework

SECONDS = 10


def targets():
    """Each file once, with its model and that model's adapter, if it is one."""
    found = {}
    for listing in sorted(CORPUS.glob("*/cases.json")):
        for case in json.loads(listing.read_text()):
            model = listing.with_name(case["file"])
            parts = model.parent.glob(model.name.replace("-00001-", "-*-") + "*")
            found |= dict.fromkeys(sorted(parts), (model, None))
            if case.get("lora"):
                found[listing.with_name(case["lora"])] = model, case["lora"]
    return found | {model: (model, None) for model in sorted(MODERN.glob("*.gguf"))}


def main(rounds=100, seed=0, part=""):
    if not (files := {file: uses for file, uses in targets().items() if part in str(uses[0])}):
        sys.exit(f"no such models are in {CORPUS} or {MODERN}")
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    logging.disable()
    faulthandler.enable()
    folder, rng, registry = Path(tempfile.mkdtemp()), random.Random(seed), framework.Registry.installed()
    print(folder, flush=True)
    ran = 0
    for file, (model, adapter) in files.items():
        for other, (owner, _) in files.items():
            if model in (owner, other):
                shutil.copyfile(other, folder / other.name)
        sound = file.read_bytes()
        for _ in range(rounds):
            (folder / file.name).write_bytes(damaged(sound, rng))
            faulthandler.dump_traceback_later(SECONDS, exit=True)
            ran += use(folder / model.name, registry=registry, lora=adapter and folder / adapter)
            require_no_plugin_failed(registry)
        for each in folder.iterdir():
            each.unlink()
    faulthandler.cancel_dump_traceback_later()
    folder.rmdir()
    print(f"{len(files)} files, each damaged in {rounds} ways: {ran} ran, and the rest were refused")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), *sys.argv[3:])
