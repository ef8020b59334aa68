"""For tests that run on any device: two workers, or else the one that FRAMEWORK_TEST_DEVICE names."""

import os

DEVICE = os.environ.get("FRAMEWORK_TEST_DEVICE")
DEVICES = {DEVICE} if DEVICE else {"RPC0", "RPC1"}


def devices_of(model):
    """By the names of its tensors."""
    return model.runner.engine.devices


def cost_of_pass(model, n_tokens=1):
    """The engine's counts for a pass that follows a like one."""
    engine = model.runner.engine
    sequence = engine.create()
    for _ in range(2):
        before = engine.counts()
        engine.step([(sequence, [1] * n_tokens, 1)])
    engine.release(sequence)
    return engine.counts() - before


def check_token_cost(model, n_expert_layers=0):
    """Of a model on one device, but for its tables and the experts of so many layers."""
    engine, cost = model.runner.engine, cost_of_pass(model)
    state = 4 * engine.width
    tables = [shape[0] for name, _, shape, _ in engine.recipe.tensors if name.endswith("token_embd.weight")]
    assert cost.n_splits == 2 + 2 * n_expert_layers
    # Its rows of the tables, one perhaps scaled too; and for each kind of attention, a position and a cell.
    assert cost.bytes_sent <= 4 * sum(tables) + state + 128 + n_expert_layers * state
    # The experts also get their numbers and their shares.
    assert cost.bytes_read <= 4 * engine.n_vocab + n_expert_layers * (state + 64)
