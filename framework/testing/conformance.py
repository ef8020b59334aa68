"""The tests that every architecture must pass."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import attrs
import numpy as np
import pytest

import framework
from framework.formats.codecs import Floats
from framework.testing import peer
from framework.testing.checkpoints import exercising, random_checkpoint, reference_logits
from framework.testing.divergence import first_divergence, relative_error

_N_TOKENS = 70  # past the first step in which a cache grows, and a multiple of no kernel's tile
GGML_TOLERANCE = 5e-3  # ggml's GELU is a table of F16
LLAMA_CPP_TOLERANCE = 0.01
Q8_0_TOLERANCE = 0.1
_GREEDY: dict[str, Any] = {"max_tokens": 12, "temperature": 0, "ignore_eos": True, "logprobs": 0}


@attrs.frozen
class Subject:
    folder: Path
    reference: Any  # transformers' model


def _error(model: framework.Model, found: Floats, expected: Floats, share: float) -> float:
    """Rounding can send a token to other experts, so with those only the best `share` of positions counts."""
    if share == 1 or not any(
        key.endswith(".expert_count") and count for key, count in model.info.metadata.items()
    ):
        return relative_error(found, expected)
    return float(np.quantile(list(map(relative_error, found, expected)), share))


def _logprobs(completion: framework.Completion) -> Floats:
    return np.array([each.logprob for each in completion.logprobs or ()], np.float32)


class Suite:
    """What the suites for decoders and for encoders share."""

    config: ClassVar[Mapping[str, Any]]  # for transformers' AutoConfig, with `model_type`
    tolerance: ClassVar[float] = 1e-4  # relative L2, over the logits or final states of every position
    like_llama_cpp: ClassVar[bool] = True  # False where llama.cpp itself departs from transformers

    def write_checkpoint(self, folder: Path) -> Any:
        """Saves the model under test, and returns its reference. Override it to change either."""
        return random_checkpoint(folder, exercising(self.config))

    def write_gguf(self, folder: Path, path: Path) -> Path | None:
        """Converts the checkpoint with a program other than ours, or returns None. By default, llama.cpp."""
        return peer.llama_cpp_convert(folder, path) if self.like_llama_cpp else None

    def load(self, path: Path, **options: Any) -> framework.Model:
        # Without the prefix cache, no result can be a copy of the one that it is compared with.
        return framework.load(path, **{"cache_type": "f32", "prefix_cache_bytes": 0, **options})

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory: pytest.TempPathFactory) -> Subject:
        folder = tmp_path_factory.mktemp("checkpoint")
        return Subject(folder, cls().write_checkpoint(folder))

    @pytest.fixture
    def model(self, subject: Subject) -> Iterator[framework.Model]:
        with self.load(subject.folder) as model:
            yield model

    @pytest.fixture
    def ids(self, model: framework.Model) -> list[int]:
        count = min(_N_TOKENS, model.context_length - 1)
        return [int(each) for each in np.random.default_rng(0).integers(1, model.info.n_vocab, count)]

    def test_cut_files_are_refused(self, subject: Subject, tmp_path: Path) -> None:
        folder = Path(shutil.copytree(subject.folder, tmp_path / "checkpoint"))
        gguf = framework.convert(folder, tmp_path / "model.gguf")
        for path, file in (gguf, gguf), (folder, next(folder.glob("*.safetensors"))):
            whole = file.read_bytes()
            # Mostly in the header. The last bytes of a GGUF file may be padding, which nothing needs.
            for size in np.geomspace(1, len(whole) - 64, 24).astype(int):
                file.write_bytes(whole[:size])
                with pytest.raises(framework.FormatError):
                    self.load(path)


class Conformance(Suite):
    """Subclass it as `TestSomething`, and set `config`."""

    def _expect_close(self, found: Floats, expected: Floats) -> None:
        if not (error := relative_error(found, expected)) <= self.tolerance:
            pytest.fail(f"the logits are off by {error:.2g} (relative L2)")

    def _expect_reference(
        self,
        model: framework.Model,
        reference: Any,
        ids: list[int],
        limit: float,
        share: float = 1,
        source: str = "",
    ) -> None:
        found = model.logits(ids, all_positions=True)
        if not _error(model, found, reference_logits(reference, ids), share) <= limit:
            pytest.fail(f"{source}{first_divergence(model, reference, ids, limit)}")

    def _expect_same_text(self, found: framework.Completion, expected: framework.Completion) -> None:
        assert found.tokens == expected.tokens
        self._expect_close(_logprobs(found), _logprobs(expected))

    def test_matches_transformers(self, subject: Subject, model: framework.Model, ids: list[int]) -> None:
        self._expect_reference(model, subject.reference, ids, self.tolerance)

    def test_matches_with_ggmls_own_kernels(self, subject: Subject, ids: list[int]) -> None:
        with self.load(subject.folder, kernels="ggml") as model:
            self._expect_reference(model, subject.reference, ids, max(self.tolerance, GGML_TOLERANCE), 0.9)

    def test_matches_as_a_gguf_file(self, subject: Subject, ids: list[int], tmp_path: Path) -> None:
        """Our reader undoes any mistake of our converter, so other programs stand in for each if they can."""
        ours = framework.convert(subject.folder, tmp_path / "ours.gguf")
        with self.load(ours) as model:
            self._expect_reference(model, subject.reference, ids, self.tolerance)
        if path := self.write_gguf(subject.folder, tmp_path / "other-converter.gguf"):
            with self.load(path) as other:
                self._expect_reference(other, subject.reference, ids, self.tolerance, source=f"{path.name}: ")
        context_length = min(model.context_length, 4096)
        theirs = peer.llama_cpp_logits(ours, ids, context_length) if self.like_llama_cpp else None
        if theirs is not None:
            error = _error(model, theirs, reference_logits(subject.reference, ids), 0.9)
            if not error <= max(self.tolerance, LLAMA_CPP_TOLERANCE):
                pytest.fail(
                    f"llama.cpp's logits for the converted file are off by {error:.2g} (relative L2): "
                    "a key or a row order is not GGUF's; if llama.cpp is wrong, set like_llama_cpp = False"
                )

    def test_stays_close_when_quantised(self, subject: Subject, ids: list[int]) -> None:
        with self.load(subject.folder, quantize="q8_0") as model:
            self._expect_reference(model, subject.reference, ids, Q8_0_TOLERANCE, 0.5)

    def test_one_token_at_a_time_equals_a_whole_prompt(self, model: framework.Model, ids: list[int]) -> None:
        with model.session() as session:
            steps = np.stack([session.logits(ids[: count + 1]) for count in range(len(ids))])
        self._expect_close(steps, model.logits(ids, all_positions=True))

    def test_batched_equals_alone(self, subject: Subject, ids: list[int]) -> None:
        prompts = [ids[:-12], ids[:12:-2], ids[5:8]]
        # Small batches find the prompts at different positions, and give them different numbers of tokens.
        with self.load(subject.folder, batch_size=23) as model:
            for batched, prompt in zip(model.generate_batch(prompts, **_GREEDY), prompts, strict=True):
                self._expect_same_text(batched, model.generate(prompt, **_GREEDY))

    def test_cached_equals_fresh(self, subject: Subject, model: framework.Model, ids: list[int]) -> None:
        # A longer text, the same one, one that parts late, one that parts early, and a shorter one.
        prompts = [ids[:-20], ids, ids, ids[:-9] + ids[:5], ids[:7] + ids[20:], ids[:-30]]
        with self.load(subject.folder, prefix_cache_bytes=1 << 28) as caching:
            for prompt in prompts:
                self._expect_close(caching.logits(prompt), model.logits(prompt))

    def test_speculated_equals_plain(self, subject: Subject, model: framework.Model, ids: list[int]) -> None:
        prompt = ids[:-12]
        plain = model.generate(prompt, draft=None, **_GREEDY)
        # A coarse copy's guesses are often right, and sometimes have to be taken back.
        with self.load(subject.folder, quantize="q4_0") as coarse:
            self._expect_same_text(model.generate(prompt, draft=coarse, **_GREEDY), plain)

    def test_a_restored_session_goes_on(
        self, subject: Subject, model: framework.Model, ids: list[int], tmp_path: Path
    ) -> None:
        with model.session() as session:
            session.logits(ids[:-3])
            session.save(tmp_path / "session")
        with self.load(subject.folder) as other, other.restore_session(tmp_path / "session") as session:
            self._expect_close(session.logits(ids), model.logits(ids))
