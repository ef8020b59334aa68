"""One pass of old_files.py, in a fresh process of either environment: ENGINE PATH THREADS."""

import gc
import importlib
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PROMPT = list(range(300, 364))
STEPS = 16


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(engine: str, path: str, threads: int) -> None:
    figures = {}
    library = importlib.import_module(engine)
    if engine == "framework":
        library.architectures()  # imports are the same for every file
        figures["sniff, s"] = seconds(lambda: library.sniff(path))

    def load() -> Any:
        if engine == "framework":
            return library.load(path, threads=threads)
        return library.LLM(path, "gptj", config=library.Config(threads=threads))

    # The first load also pays for a cold file and, in a virtual machine, for memory that the host took back.
    load()
    gc.collect()
    start = time.perf_counter()
    model = load()
    figures["load, s"] = time.perf_counter() - start

    def evaluate(ids: list[int], n_new: int) -> object:
        """framework finds the earlier tokens in its prefix cache; ctransformers takes only the new ones."""
        return model.logits(ids) if engine == "framework" else model.eval(ids[-n_new:])

    figures["prompt, tokens/s"] = len(PROMPT) / seconds(lambda: evaluate(PROMPT, len(PROMPT)))
    steps = [[*PROMPT, *PROMPT[: step + 1]] for step in range(STEPS)]
    figures["generation, tokens/s"] = STEPS / seconds(lambda: [evaluate(ids, 1) for ids in steps])
    # Unlike getrusage's, this peak does not inherit the parent's.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    figures["peak memory, GiB"] = int(peak) / 2**20
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
