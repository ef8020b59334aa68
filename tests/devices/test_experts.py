"""Experts and the delta net on devices, with an adapter on all of their layers."""

from support.adapters import random_adapter
from support.corpus import relative_error
from support.generation import GREEDY
from support.models import QWEN_EXPERTS, QWEN_HYBRID, random_checkpoint, random_ids, reference_logits

import framework
from framework.testing import small_config


def test_a_hybrid_with_experts(on_devices, tmp_path):
    base = random_checkpoint(tmp_path, small_config("qwen3_next", **QWEN_HYBRID, **QWEN_EXPERTS))
    adapted = random_adapter(
        tmp_path / "lora", base, target_parameters=["experts.gate_up_proj", "experts.down_proj"]
    )
    ids, options = random_ids(40), {"lora": tmp_path / "lora", "cache_type": "f32", "threads": 1}
    with (
        framework.load(tmp_path, **on_devices, batch_size=16, **options) as split,
        framework.load(tmp_path, device="cpu", **options) as local,
    ):
        assert relative_error(split.logits(ids, all_positions=True), reference_logits(adapted, ids)) < 1e-4
        prompts = [ids, ids[5:9], ids[::-2]]
        found = [each.tokens for each in split.generate_batch(prompts, **GREEDY)]
        assert found == [local.generate(prompt, **GREEDY).tokens for prompt in prompts]
        with split.session() as session:
            session.generate(ids, **GREEDY)
            session.save(tmp_path / "saved")
            expected = session.generate(**GREEDY)
        with local.restore_session(tmp_path / "saved") as session:
            assert session.generate(**GREEDY).tokens == expected.tokens
