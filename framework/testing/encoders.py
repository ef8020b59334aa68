"""The tests that every encoder must pass."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import framework
from framework.testing import peer
from framework.testing.checkpoints import exercising, random_checkpoint, reference_states
from framework.testing.conformance import GGML_TOLERANCE, LLAMA_CPP_TOLERANCE, Q8_0_TOLERANCE, Subject, Suite
from framework.testing.divergence import final_states, first_divergence, relative_error


def _mixed_lengths(ids: list[int]) -> list[list[int]]:
    return [ids[5:8], ids[9:12], ids, ids[:1], ids[:12:-2], ids[20:36], ids[::-1]]


class EncoderConformance(Suite):
    """Subclass it as `TestSomething`, and set `config`."""

    def write_checkpoint(self, folder: Path) -> Any:
        return random_checkpoint(folder, exercising(self.config), auto_class="AutoModel")

    def _expect_reference(self, model: framework.Model, reference: Any, ids: list[int], limit: float) -> None:
        if not relative_error(final_states(model, ids), reference_states(reference, ids)) <= limit:
            pytest.fail(f"{model.info.path.name}: {first_divergence(model, reference, ids, limit)}")

    def _expect_batch(self, model: framework.Model, reference: Any, ids: list[int], limit: float) -> None:
        texts = _mixed_lengths(ids)
        for text, found in zip(texts, model.embed(texts, pooling="mean", normalize=False), strict=True):
            if not (error := relative_error(found, reference_states(reference, text).mean(0))) <= limit:
                pytest.fail(f"in a batch, the text of {len(text)} tokens is off by {error:.2g} (relative L2)")

    def test_matches_transformers(self, subject: Subject, model: framework.Model, ids: list[int]) -> None:
        self._expect_reference(model, subject.reference, ids, self.tolerance)
        self._expect_batch(model, subject.reference, ids, self.tolerance)

    def test_matches_with_ggmls_own_kernels(self, subject: Subject, ids: list[int]) -> None:
        with self.load(subject.folder, kernels="ggml") as model:
            self._expect_reference(model, subject.reference, ids, max(self.tolerance, GGML_TOLERANCE))
            self._expect_batch(model, subject.reference, ids, max(self.tolerance, GGML_TOLERANCE))

    def test_matches_in_a_pair(self, subject: Subject, model: framework.Model, ids: list[int]) -> None:
        segments = [int(place > len(ids) // 3) for place in range(len(ids))]
        if getattr(subject.reference.config, "type_vocab_size", 0) < 2:
            segments = []
        expected = reference_states(subject.reference, ids, segments or None)
        assert relative_error(final_states(model, ids, segments), expected) <= self.tolerance

    def test_matches_as_a_gguf_file(self, subject: Subject, ids: list[int], tmp_path: Path) -> None:
        ours = framework.convert(subject.folder, tmp_path / "ours.gguf")
        for path in filter(None, (ours, self.write_gguf(subject.folder, tmp_path / "other-converter.gguf"))):
            with self.load(path) as model:
                self._expect_reference(model, subject.reference, ids, self.tolerance)
        if self.like_llama_cpp and (theirs := peer.llama_cpp_states(ours, ids)) is not None:
            error = relative_error(theirs, reference_states(subject.reference, ids))
            if not error <= max(self.tolerance, LLAMA_CPP_TOLERANCE):
                pytest.fail(
                    f"llama.cpp's states for the converted file are off by {error:.2g} (relative L2): "
                    "a key or a row order is not GGUF's; if llama.cpp is wrong, set like_llama_cpp = False"
                )

    def test_stays_close_when_quantised(self, subject: Subject, ids: list[int]) -> None:
        with self.load(subject.folder, quantize="q8_0") as model:
            self._expect_reference(model, subject.reference, ids, Q8_0_TOLERANCE)

    def test_batched_equals_alone(self, subject: Subject, model: framework.Model, ids: list[int]) -> None:
        texts = _mixed_lengths(ids)
        alone = np.concatenate([model.embed([text]) for text in texts])
        with self.load(subject.folder, batch_size=23) as small:  # shorter than some texts, which stay whole
            for batched in model.embed(texts), small.embed(texts):
                assert relative_error(batched, alone) <= self.tolerance

    def test_generating_is_refused(self, model: framework.Model, ids: list[int]) -> None:
        for call in model.generate, model.stream, model.logits, model.score, model.perplexity:
            with pytest.raises(framework.UnsupportedError, match="is an encoder"):
                call(ids)
