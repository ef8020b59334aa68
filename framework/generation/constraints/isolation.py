"""Compiles in a child process first: a chain of references overflows llguidance's stack, and a short schema
can compile for ever."""

import collections
import contextlib
import json
import re
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from framework.generation.constraints.compiling import Result, Source, compile_source
from framework.system import process_bytes

_CPU_SECONDS = 3
_MEMORY = 1 << 30
_STACK = 1 << 21  # a quarter of a thread's usual stack, so that what passes here is safe there
_LONGEST_PLAIN = 2048
_MOST_KEPT = 4096  # an agent's tools have a schema for each argument
_MOST_KEPT_CHARACTERS = 1 << 25
_MULTIPLYING = re.compile(r"\$ref|allOf|anyOf|oneOf|\\u00[2-7]")  # an escape could spell any of them
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

_kept: collections.OrderedDict[Source, Result] = collections.OrderedDict()
_lock = threading.Lock()


def compile_all(sources: Iterable[Source]) -> dict[Source, Result]:
    """One child serves them all. After one that ends the child, the rest have no result."""
    with _lock:
        known = {source: _kept.get(source) for source in sources}
    results = {source: result for source, result in known.items() if result}
    n_known = len(results)
    results |= {each: compile_source(each) for each in known if each not in results and _is_plain(each)}
    if risky := [source for source in known if source not in results]:
        results |= zip(risky, _in_child(risky), strict=False)
    with _lock:
        for source, result in results.items():
            if not result.error:
                _kept[source] = result
                _kept.move_to_end(source)
        if len(results) > n_known:
            _forget_oldest()
    return results


def compile_ahead(sources: Iterable[Source]) -> None:
    """Those that need the child, so that using one later waits for nothing. Errors come only then."""
    compile_all(source for source in sources if not _is_plain(source))


def _forget_oldest() -> None:
    size = sum(len(source.text) + len(result.lark) for source, result in _kept.items())
    while len(_kept) > _MOST_KEPT or size > _MOST_KEPT_CHARACTERS:
        source, result = _kept.popitem(last=False)
        size -= len(source.text) + len(result.lark)


def _is_plain(source: Source) -> bool:
    return len(source.text) <= _LONGEST_PLAIN and (
        source.kind == "regex" or not _MULTIPLYING.search(source.text)
    )


def _in_child(sources: list[Source]) -> list[Result]:
    command = [sys.executable, "-c", _BOOTSTRAP, *map(str, sys.path)]
    try:
        child = subprocess.run(command, input=json.dumps(sources).encode(), capture_output=True)
    except OSError as error:
        return [Result(error=f"the process that compiles it did not start: {error}")]
    *lines, _ = child.stdout.split(b"\n")
    failure = Result(error=f"it is nested too deeply, or takes over {_CPU_SECONDS} seconds to compile")
    return [*(Result(*json.loads(line)) for line in lines), failure]


def serve() -> None:
    """The child: reads sources as JSON, and writes a line for each."""
    seconds = _CPU_SECONDS + round(time.process_time())
    data = _MEMORY + process_bytes("VmData")
    limits = {resource.RLIMIT_CPU: seconds, resource.RLIMIT_DATA: data, resource.RLIMIT_CORE: 0}
    for limit, value in limits.items():
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(limit, (value, value))
    threading.stack_size(_STACK)
    for result in ThreadPoolExecutor(1).map(compile_source, (Source(*each) for each in json.load(sys.stdin))):
        sys.stdout.write(json.dumps(result) + "\n")
        sys.stdout.flush()
