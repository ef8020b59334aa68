import numpy as np
import pytest
from support.corpus import cases, relative_error

import framework
from framework.runtime.start import kernel_sets


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("case", cases())
def test_case(case, kernels):
    folder = case["folder"]
    adapter = {"lora": folder / case["lora"]} if case.get("lora") else {}
    with framework.load(folder / case["file"], kernels=kernels, **adapter) as model:
        assert (model.info.architecture, model.info.container) == (case["architecture"], case["container"])
        assert (
            relative_error(model.logits(case["tokens"]), np.load(folder / case["logits"]))
            <= case["tolerance"]
        )
        if case["prompt"] is not None:
            assert model.tokenize(case["prompt"]) == case["tokens"]
        if (expected := case["continuation_tokens"]) is not None:
            done = model.generate(case["tokens"], max_tokens=len(expected), temperature=0)
            assert done.tokens == expected
            assert case["continuation"] in (None, done.text)
        if case.get("tokens_before_eos"):
            whole = model.generate(case["tokens"], max_tokens=100, temperature=0)
            assert (len(whole.tokens), whole.finish_reason) == (case["tokens_before_eos"], "stop")
