"""Exits, interrupts and limits on memory, which take a process of their own."""

import subprocess
import sys

import pytest

PRELUDE = """
import asyncio, random, resource, signal, sys, threading, time
import framework

model = framework.load(sys.argv[1])
ENDLESS = {"ignore_eos": True, "overflow": "shift"}
GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": 40}
"""

DAEMONS = """
def work(length):
    for seed in range(10**6):
        model.generate(random.Random(seed).choices(range(256), k=length), max_tokens=50)

for length in 5, 900:
    threading.Thread(target=work, args=[length], daemon=True).start()
time.sleep(0.3)
"""

PENDING = """
async def start():
    task = asyncio.ensure_future(model.agenerate("a", **ENDLESS))
    await asyncio.sleep(0.3)
    task._log_destroy_pending = False
    return task

task = asyncio.new_event_loop().run_until_complete(start())
"""

INTERRUPTS = """
expected, wrong, is_over = model.generate("b", **GREEDY).tokens, [], False

def bystander():
    while not is_over:
        try:
            wrong.append(model.generate("b", **GREEDY).tokens != expected)
        except BaseException as error:
            wrong.append(error)
        time.sleep(random.uniform(0, 0.002))

thread = threading.Thread(target=bystander)
thread.start()
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = lambda _: None  # Python drops an interrupt that strikes a finaliser
for _ in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-3), 0.5)
        model.generate("a", **ENDLESS)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
is_over = True
thread.join()
assert wrong and not any(wrong), wrong
assert model.generate("b", **GREEDY).tokens == expected
"""

LIMITED = """
prompts = [random.Random(seed).choices(range(256), k=1000) for seed in range(3)]
expected = model.generate(prompts[0][:20], **GREEDY).tokens
for room in range(0, 24 << 20, 1 << 20):
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + room, resource.RLIM_INFINITY))
    try:
        model.generate_batch([each[room >> 20 :][: 100 + (room >> 15)] for each in prompts], max_tokens=2)
    except (framework.OutOfMemoryError, framework.ContextOverflowError):
        if room > 20 << 20:
            raise
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert model.generate(prompts[0][:20], **GREEDY).tokens == expected
"""


@pytest.mark.parametrize(
    "script", ["DAEMONS", "PENDING", "INTERRUPTS", pytest.param("LIMITED", marks=pytest.mark.limits_memory)]
)
def test_the_process_ends_quietly(tiny_folder, script):
    arguments = [sys.executable, "-c", PRELUDE + globals()[script], tiny_folder]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=120, cwd=tiny_folder)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.limits_memory
def test_threads_take_few_addresses_under_a_limit():
    script = """if True:
        import resource, threading
        from framework.native.memory import share_one_heap
        from framework.system import process_bytes
        resource.setrlimit(resource.RLIMIT_AS, (1 << 40, resource.RLIM_INFINITY))
        share_one_heap()
        threading.stack_size(1 << 20)
        before = process_bytes("VmSize")
        thread = threading.Thread(target=bytearray, args=(9999,))
        thread.start()
        thread.join()
        assert process_bytes("VmSize") - before < 32 << 20
    """
    subprocess.run([sys.executable, "-c", script], check=True)
