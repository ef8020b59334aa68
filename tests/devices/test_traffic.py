"""What crosses to a device for each token, counted by a relay in front of a worker."""

import pytest
from support.families import GEMMA4_SMALL, random_gemma4
from support.hybrids import GRANITE_HYBRID, LFM2
from support.models import random_checkpoint
from support.relay import relay
from support.rwkv_reference import random_weights, write_rwkv_cpp

import framework


@pytest.mark.parametrize("gpu_layers", [3, 2])
def test_a_token_reuses_the_graph_and_brings_back_only_its_logits(worker, tiny_folder, gpu_layers):
    with (
        relay(worker.address) as (address, counts),
        framework.load(tiny_folder, rpc=address, gpu_layers=gpu_layers) as model,
    ):
        engine = model.runner.engine
        sequence = engine.create()

        def traffic(action, *arguments):
            counts[:] = 0, 0
            action(*arguments)
            return list(counts)

        with_graph, _ = traffic(engine.step, [(sequence, [1], 1)])
        for token in range(2, 6):
            before = engine.counts()
            sent, received = traffic(engine.step, [(sequence, [token], 1)])
            own = engine.counts() - before
            assert (before.graphs_built, own.graphs_built, own.n_splits) == (1, 0, 2)
            assert 4 * engine.width < own.bytes_sent < sent
            assert own.bytes_read == 4 * engine.n_vocab
            assert sent < 4096 < with_graph
            assert received == 8 + 4 * engine.n_vocab  # a reply starts with its length
        engine.step([(sequence, [1] * 200, 0)])
        # A request for the keys and one for the values of each layer, however many tokens they hold.
        sent, _ = traffic(list, engine.save(sequence))
        assert sent < 2 * (gpu_layers - 1) * 400


def test_a_second_table_leaves_a_token_in_one_graph(worker, tmp_path):
    random_gemma4(tmp_path, GEMMA4_SMALL)
    with relay(worker.address) as (address, counts), framework.load(tmp_path, rpc=address) as model:
        engine = model.runner.engine
        sequence = engine.create()
        for token in 1, 2:
            counts[:] = 0, 0
            engine.step([(sequence, [token], 1)])
        assert counts[0] < 8192
        assert counts[1] == 8 + 4 * engine.n_vocab


@pytest.mark.parametrize("family", ["rwkv4", "rwkv5", "rwkv6", "rwkv7", "lfm2", "granite"])
def test_a_recurrent_state_stays_on_the_worker(worker, tmp_path, family):
    if family.startswith("rwkv"):
        weights = random_weights({"4": 4, "5": 5.2, "6": 6, "7": 7}[family[-1]], n_head=2, head_size=64)
        path = write_rwkv_cpp(tmp_path / "rwkv.bin", weights)
    else:
        random_checkpoint(path := tmp_path, {"lfm2": LFM2, "granite": GRANITE_HYBRID}[family])
    with relay(worker.address) as (address, counts), framework.load(path, rpc=address) as model:
        engine = model.runner.engine
        sequence = engine.create()
        for token in range(1, 6):
            counts[:] = 0, 0
            engine.step([(sequence, [token], 1)])
            sent, received = counts
            assert token == 1 or (sent < 4096 and received == 8 + 4 * engine.n_vocab), counts
