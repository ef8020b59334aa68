"""A GPU makes one kernel of nodes that it knows. Vulkan says which, and CUDA looks for the same ones."""

import os
import subprocess
import sys

import pytest
from support.devices import DEVICE
from support.families import DEEPSEEK3, GPT_OSS
from support.models import random_checkpoint

from framework.testing import small_config

pytestmark = pytest.mark.skipif(not (DEVICE or "").startswith("Vulkan"), reason="scripts/test-vulkan runs it")


@pytest.mark.parametrize(
    ("config", "choice"),
    [
        (small_config("mixtral", num_local_experts=8, num_experts_per_tok=4), "EARLY_SOFTMAX_NORM"),
        (GPT_OSS | {"num_local_experts": 8, "num_experts_per_tok": 4}, "LATE_SOFTMAX"),
        (DEEPSEEK3 | {"n_group": 1, "topk_group": 1, "num_experts_per_tok": 4}, "SIGMOID_NORM_BIAS"),
    ],
    ids=["softmax", "softmax-of-chosen", "sigmoid"],
)
def test_experts_are_chosen_by_one_kernel_and_summed_by_one(config, choice, tmp_path):
    random_checkpoint(tmp_path, config)
    script = "import sys, framework; framework.load(sys.argv[1], device=sys.argv[2], threads=1).logits([1])"
    env = os.environ | {"GGML_VK_PERF_LOGGER": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path, DEVICE], env=env, capture_output=True, text=True, check=True
    )
    assert f"TOPK_MOE_{choice} " in done.stderr
    assert "MULTI_ADD" in done.stderr
