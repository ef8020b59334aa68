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
from framework.testing.checkpoints import random_checkpoint, reference_logits
from framework.testing.divergence import first_divergence, relative_error

_N_TOKENS = 70  # past the first step in which a cache grows, and a multiple of no kernel's tile
_GGML_TOLERANCE = 5e-3  # ggml's GELU is a table of F16
_Q8_0_TOLERANCE = 0.1


@attrs.frozen
class Subject:
    folder: Path
    reference: Any  # transformers' model


class Conformance:
    """Subclass it as `TestSomething`, and set `config`."""

    config: ClassVar[Mapping[str, Any]]  # for transformers' AutoConfig, with `model_type`
    tolerance: ClassVar[float] = 1e-4  # relative L2, over the logits of every position

    def write_checkpoint(self, folder: Path) -> Any:
        """Saves the model under test, and returns its reference. Override it to change either."""
        return random_checkpoint(folder, self.config)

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

    def _expect_close(self, found: Floats, expected: Floats) -> None:
        if not (error := relative_error(found, expected)) <= self.tolerance:
            pytest.fail(f"the logits are off by {error:.2g} (relative L2)")

    def _expect_reference(self, model: framework.Model, reference: Any, ids: list[int], limit: float) -> None:
        if (
            not relative_error(model.logits(ids, all_positions=True), reference_logits(reference, ids))
            <= limit
        ):
            pytest.fail(str(first_divergence(model, reference, ids, limit)))

    def test_matches_transformers(self, subject: Subject, model: framework.Model, ids: list[int]) -> None:
        self._expect_reference(model, subject.reference, ids, self.tolerance)

    def test_matches_with_ggmls_own_kernels(self, subject: Subject, ids: list[int]) -> None:
        with self.load(subject.folder, kernels="ggml") as model:
            self._expect_reference(model, subject.reference, ids, max(self.tolerance, _GGML_TOLERANCE))

    def test_matches_as_a_gguf_file(self, subject: Subject, ids: list[int], tmp_path: Path) -> None:
        with self.load(framework.convert(subject.folder, tmp_path / "model.gguf")) as model:
            self._expect_reference(model, subject.reference, ids, self.tolerance)

    def test_stays_close_when_quantised(self, subject: Subject, ids: list[int]) -> None:
        with self.load(subject.folder, quantize="q8_0") as model:
            self._expect_reference(model, subject.reference, ids, _Q8_0_TOLERANCE)

    def test_one_token_at_a_time_equals_a_whole_prompt(self, model: framework.Model, ids: list[int]) -> None:
        engine = model.runner.engine
        sequence = engine.create()
        steps = np.concatenate([engine.step([(sequence, [token], 1)]) for token in ids])
        self._expect_close(steps, model.logits(ids, all_positions=True))

    def test_batched_equals_alone(self, model: framework.Model, ids: list[int]) -> None:
        engine = model.runner.engine
        prompts = [ids, ids[:2:-2], ids[5:8]]
        sequences = [engine.create() for _ in prompts]
        # The second step finds them at different positions, and gives them different numbers of tokens.
        parts = [(prompt[: len(prompt) * 2 // 3], prompt[len(prompt) * 2 // 3 :]) for prompt in prompts]
        for step in zip(*parts, strict=True):
            batched = engine.step([(each, part, 1) for each, part in zip(sequences, step, strict=True)])
        for row, prompt in zip(batched, prompts, strict=True):
            self._expect_close(row, model.logits(prompt))

    def test_a_restored_session_goes_on(
        self, subject: Subject, model: framework.Model, ids: list[int], tmp_path: Path
    ) -> None:
        with model.session() as session:
            session.logits(ids[:-3])
            session.save(tmp_path / "session")
        with self.load(subject.folder) as other, other.restore_session(tmp_path / "session") as session:
            self._expect_close(session.logits(ids), model.logits(ids))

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
