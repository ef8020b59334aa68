"""Calls from a thread with a stack as small as musl gives. An overflow is fatal, so a child makes them."""

import subprocess
import sys

from support.corpus import CORPUS, MODERN, needs_corpus, needs_modern
from support.encoders import CONFIGS

from framework.testing import random_checkpoint

SCRIPT = """
import concurrent.futures, sys, threading
import framework
from framework.runtime.start import kernel_sets

def work(path, kernels):
    with framework.load(path, kernels=kernels, threads=1, context_length=512) as model:
        {}

threading.stack_size(128 << 10)
with concurrent.futures.ThreadPoolExecutor(1) as pool:
    for path in sys.argv[1:]:
        for kernels in kernel_sets()[0], "ggml":
            pool.submit(work, path, kernels).result()
"""


def on_a_small_stack(call, *paths):
    command = [sys.executable, "-X", "faulthandler", "-c", SCRIPT.format(call), *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_corpus
@needs_modern
def test_attention_experts_and_recurrences():
    on_a_small_stack(
        "model.generate([*range(1, 150)] * 2, max_tokens=3, ignore_eos=True)",
        *(MODERN / f"{name}.gguf" for name in ("deepseek3", "qwen35moe", "granitehybrid")),
        *(CORPUS / f"gguf/{name}.gguf" for name in ("rwkv7-f16", "qwen3-q8_0")),
    )


def test_a_deep_encoder(tmp_path):
    sizes = {"num_hidden_layers": 600, "hidden_size": 16, "intermediate_size": 16}
    random_checkpoint(tmp_path, CONFIGS["bert"] | sizes)
    on_a_small_stack("model.embed('a short text')", tmp_path)
