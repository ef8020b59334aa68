"""Runs one job under rising memory limits, each in a forked child, and prints what came of each.

usage: memory_sweep.py RLIMIT_NAME SETUP JOB MIB...      The limits are on top of what SETUP leaves in use.
"""

import os
import re
import resource
import sys
from pathlib import Path

import framework


def limit_memory(limit, spare):
    field = {"RLIMIT_AS": "VmSize", "RLIMIT_DATA": "VmData"}[limit]
    used = int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(getattr(resource, limit), (used + spare, resource.RLIM_INFINITY))


def attempt(limit, spare, job, names):
    limit_memory(limit, spare)
    try:
        exec(job, names)
        outcome = "done"
    except BaseException as error:
        resource.setrlimit(getattr(resource, limit), (resource.RLIM_INFINITY,) * 2)
        outcome = "refused" if isinstance(error, framework.OutOfMemoryError) else repr(error)[:300]
    resource.setrlimit(getattr(resource, limit), (resource.RLIM_INFINITY,) * 2)
    if outcome != "done":
        exec(job, names)  # nothing is left broken
    print(outcome, flush=True)


def main(limit, setup, job, *sizes):
    names = {"framework": framework}
    exec(setup, names)
    compiled = compile(job, "job", "exec")
    for size in sizes:
        if not (child := os.fork()):
            try:
                attempt(limit, int(float(size) * 2**20), compiled, names)
            except BaseException as error:
                print("afterwards:", repr(error)[:300], flush=True)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print("died with", os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
