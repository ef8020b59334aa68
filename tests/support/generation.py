"""For tests of generation."""

GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": 12}


def record_passes(model):
    """A list that gains, for each forward pass, the number of tokens that each sequence fed."""
    engine, passes = model.runner.engine, []
    step = engine.step

    def recording(feeds, *arguments):
        passes.append([len(tokens) for _, tokens, _ in feeds])
        return step(feeds, *arguments)

    engine.step = recording
    return passes


def evaluated(passes):
    """How many tokens were fed since the last call."""
    total = sum(map(sum, passes))
    passes.clear()
    return total


def writing(ids):
    """Options that make any model write these tokens, and then the one with id 0."""
    remaining = iter(ids)

    def force(logits, _):
        logits[next(remaining, 0)] = 1e4

    return {"samplers": [force], "temperature": 0}
