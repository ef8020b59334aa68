"""What the graph asks of CUDA, read from what a worker gets."""

import pytest
from support.families import GPT_OSS
from support.models import random_checkpoint
from support.relay import last_graph, relay

import framework
from framework.testing import small_config


def graph_of(path, address, n_tokens, **options):
    with (
        relay(address, sent := bytearray()) as (relayed, _),
        framework.load(path, rpc=relayed, threads=1, **options) as model,
    ):
        model.logits([1] * n_tokens)
        return last_graph(sent)


@pytest.mark.parametrize(
    ("family", "n_tokens", "in_f32"),
    [("llama", 1, {"gate", "up", "down"}), ("llama", 40, set()), ("glm4", 40, {"down"})],
)
def test_no_large_matrix_is_copied_to_f32_without_need(worker, tmp_path, family, n_tokens, in_f32):
    random_checkpoint(tmp_path, small_config(family, intermediate_size=4096, num_hidden_layers=1))
    nodes = graph_of(tmp_path, worker.address, n_tokens, quantize="f16")
    asked = {each.matrix for each in nodes if each.op == "MUL_MAT" and each.parameter}
    assert {name for name in asked if "ffn" in name} == {f"blk.0.ffn_{each}.weight" for each in in_f32}
    assert "blk.0.attn_q.weight" in asked


@pytest.mark.parametrize(
    ("config", "choice", "product"),
    [
        (
            small_config("mixtral", num_local_experts=8, num_experts_per_tok=3),
            "SOFT_MAX RESHAPE ARGSORT VIEW GET_ROWS RESHAPE SUM_ROWS CLAMP DIV RESHAPE",
            "MUL_MAT_ID",
        ),
        (GPT_OSS, "RESHAPE ARGSORT VIEW GET_ROWS RESHAPE SOFT_MAX RESHAPE", "MUL_MAT_ID ADD_ID"),
    ],
    ids=["mixtral", "gpt-oss"],
)
def test_experts_have_the_nodes_that_cuda_fuses(worker, tmp_path, config, choice, product):
    random_checkpoint(tmp_path, config)
    nodes = graph_of(tmp_path, worker.address, 1)
    operations = " ".join(each.op for each in nodes)
    for fused in choice, f"{product} {product} GLU", "VIEW VIEW VIEW ADD ADD":
        assert operations.count(fused) == operations.count("ARGSORT") > 0, operations
    gate, up, *_ = (each for each in nodes if each.op == "MUL_MAT_ID")
    assert list(gate.operands[1:]) == list(up.operands[1:])
