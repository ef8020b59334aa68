"""What framework brings into a process, and how it gets on with what is there."""

import importlib.util
import subprocess
import sys

import pytest
from support.models import SMOLLM2

import framework


def python(code, *arguments):
    command = [sys.executable, "-c", f"import sys\n{code}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_brings_in_nothing_but_the_errors():
    added = python("before = set(sys.modules); import framework; print(*set(sys.modules) - before)").split()
    outside = {name for name in added if name.split(".")[0] not in sys.stdlib_module_names}
    assert outside == {"framework", "framework.errors"}


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_it_was(before):
    show = "print(gc.isenabled(), gc.get_freeze_count() > 0)"
    first, second = python(
        f"import gc, framework; {before}; {show}; framework.architectures(); {show}"
    ).splitlines()
    assert first == second


def test_two_importing_threads_leave_the_garbage_collector_on():
    code = """
import gc
from framework.loading.importing import importing

first, is_enabled = importing(), gc.isenabled
first.__enter__()
# The first thread ends just after the second has looked.
gc.isenabled = lambda: (is_enabled(), first.__exit__(None, None, None))[0]
with importing():
    pass
print(is_enabled())
"""
    assert python(code).strip() == "True"


def test_only_the_chosen_plugins_extension_is_ever_loaded(tiny_folder):
    code = """
import framework, re
def show():
    maps = open("/proc/self/maps").read()
    print(*sorted(set(re.findall(r"/(framework_\\w+|libggml)[/.]\\S*so", maps))))
framework.architectures(), framework.default_registry().formats(), framework.default_registry().check()
framework.sniff(sys.argv[1]), framework.load_tokenizer(sys.argv[1]).encode("Hi")
show()
framework.load(sys.argv[1]).generate("Hi", max_tokens=1)
show()
"""
    assert python(code, tiny_folder).splitlines() == ["", "framework_llama libggml"]


def test_a_cpu_that_is_too_old_gets_an_error_and_can_still_sniff(tiny_folder, tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text("flags : sse2 avx fma f16c\n")
    code = """
import functools, pathlib, platform, framework, framework.native.cpu as cpu
platform.machine = lambda: "x86_64"
cpu.missing_features = functools.partial(cpu.missing_features, pathlib.Path(sys.argv[2]))
framework.sniff(sys.argv[1])
try:
    framework.load(sys.argv[1])
except framework.EngineError as error:
    print(error, "libggml" in open("/proc/self/maps").read())
"""
    report = python(code, tiny_folder, tmp_path)
    assert "lacks avx2, bmi2" in report
    assert report.endswith("False\n")


def test_a_namesake_of_our_ggml_is_named_rather_than_run(tiny_folder, tmp_path):
    namesake = tmp_path / "libggml-base.so.0"
    compiler = ["c++", "-shared", f"-Wl,-soname,{namesake.name}", "-o", namesake, "-x", "c", "-"]
    subprocess.run(compiler, input=b"void ggml_init(void) {}", check=True)
    code = """
import ctypes, framework
ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL)
try:
    framework.load(sys.argv[1])
except framework.EngineError as error:
    print(error)
"""
    assert f"already in this process ({namesake})" in python(code, tiny_folder, namesake)


@pytest.fixture(scope="module")
def real_gguf(tmp_path_factory):
    # Not importorskip: importing it here would put its ggml into the process that runs every other test.
    if not importlib.util.find_spec("llama_cpp"):
        pytest.skip("llama-cpp-python is not installed; it takes minutes to compile")
    return framework.convert(SMOLLM2, tmp_path_factory.mktemp("real") / "model.gguf", "q8_0")


@pytest.mark.parametrize("order", ["ours theirs ours", "theirs ours theirs"])
def test_beside_llama_cpp(real_gguf, order):
    code = """
path, prompt = sys.argv[1], "The capital of France is"
def ours():
    import framework
    for kernels in None, "ggml":
        model = framework.load(path, kernels=kernels, threads=1)
        print(model.generate(prompt, max_tokens=1, temperature=0).text)
def theirs():
    import llama_cpp
    model = llama_cpp.Llama(path, n_threads=1, n_threads_batch=1, verbose=False)
    print(model(prompt, max_tokens=1, temperature=0)["choices"][0]["text"])
for name in sys.argv[2].split():
    globals()[name]()
"""
    assert python(code, real_gguf, order).split() == ["Paris"] * (3 + order.count("ours"))
