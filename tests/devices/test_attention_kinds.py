"""Shared caches, latents and sinks on workers."""

import pytest
from support.corpus import relative_error
from support.families import DEEPSEEK3, GEMMA4_SMALL, GPT_OSS, IDS, distance, random_gemma4
from support.generation import GREEDY
from support.models import random_checkpoint

import framework

EXACT = {"cache_type": "f32", "threads": 1}


@pytest.mark.parametrize(
    "options", [{"tensor_split": [1, 1]}, {"tensor_split": [1, 4]}, {"gpu_layers": 3}], ids=str
)
def test_a_layer_reads_a_cache_on_another_device(shared_workers, tmp_path, options):
    reference = random_gemma4(tmp_path, GEMMA4_SMALL)
    # ggml's GELU looks its values up in an F16 table.
    assert distance(tmp_path, reference, rpc=shared_workers, batch_size=16, **options) < 5e-3


@pytest.mark.parametrize(
    ("write", "config"),
    [(random_gemma4, GEMMA4_SMALL), (random_checkpoint, DEEPSEEK3), (random_checkpoint, GPT_OSS)],
    ids=["shared", "latent", "sinks"],
)
def test_batches_and_saved_sessions(on_devices, tmp_path, write, config):
    write(tmp_path, config)
    with (
        framework.load(tmp_path, batch_size=16, **on_devices, **EXACT) as split,
        framework.load(tmp_path, device="cpu", **EXACT) as local,
    ):
        prompts = [IDS, IDS[5:9], IDS[::-2]]
        found = [each.tokens for each in split.generate_batch(prompts, **GREEDY)]
        assert found == [local.generate(prompt, **GREEDY).tokens for prompt in prompts]
        for writer, reader in (split, local), (local, split):
            with writer.session() as session:
                session.logits(IDS[:-3])
                session.save(tmp_path / "saved")
            with reader.restore_session(tmp_path / "saved") as session:
                assert relative_error(session.logits(IDS), local.logits(IDS)) < 5e-3
