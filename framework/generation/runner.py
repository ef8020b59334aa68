"""What a model and its sessions share: the engine, the scheduler, and what is derived from the vocabulary."""

import functools
import reprlib
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
import numpy as np

from framework.errors import EngineError, OptionError, UnsupportedError
from framework.formats.codecs import Floats
from framework.generation.background import Background
from framework.generation.budget import Budget
from framework.generation.driver import Driver
from framework.generation.hints import Guide, current_guide
from framework.generation.options import GenerationOptions
from framework.generation.speculation.choosing import Drafts
from framework.generation.speculation.drafts import Draft, ModelDrafter
from framework.loading.identify import Identified
from framework.loading.own_files import OwnFiles
from framework.loading.registry import default_registry
from framework.native.bindings import native
from framework.plugin.architecture import EMBEDDINGS, OUTPUT
from framework.plugin.classifiers import NO_OUTPUT
from framework.runtime.engine import Engine
from framework.runtime.options import LoadOptions
from framework.runtime.start import start_engine
from framework.validation import is_integer

if TYPE_CHECKING:
    from framework.generation.constraints.table import TokenTable
    from framework.text.tokenizer import Tokenizer

Prompt = str | Sequence[int]

_MISTAKEN_LISTS: dict[type, str] = {
    str: "; generate_batch takes several prompts",
    dict: "; chat takes messages",
}


def _pass_bytes(found: Identified) -> float:
    """About the weights that a token reads: of a table one row, and of experts the chosen ones."""
    tensors, stated = found.checkpoint.tensors, found.checkpoint.settings
    n_used = used if is_integer(used := stated.get("expert_used_count")) and used > 0 else 1
    return sum(
        each.nbytes * (n_used / each.shape[-1] if "_exps." in name else 1)
        for name, each in tensors.items()
        if "_embd." not in name or (name == EMBEDDINGS and OUTPUT not in tensors)
    )


class Runner:
    def __init__(
        self,
        found: Identified,
        engine: Engine,
        make_tokenizer: "Callable[[], Tokenizer | None]",
        context_length: int,
        options: LoadOptions,
    ) -> None:
        self.context_length = context_length
        self.trained_context = found.blueprint.context_length
        self.embedding, self.classifier = found.pooled
        self._has_output = not (engine.is_encoder or found.checkpoint.settings.get(NO_OUTPUT))
        self.batch_size = options.batch_size_for(found.blueprint, engine.is_encoder)
        self.pass_bytes = _pass_bytes(found)
        self.has_learned_positions = found.blueprint.fixed_context
        self.registry = options.registry or default_registry()
        self.candidates = native.Candidates()  # only the scheduler's driver uses it
        self.own_files = OwnFiles(found, options, options.lora or ())
        self._found: Identified | None = found
        self._make_tokenizer = make_tokenizer
        # Adapters stay open only where the model may have to be loaded again.
        self._options = options if options.rpc else attrs.evolve(options, lora=None)
        self._adapters = b""
        if options.lora:
            from framework.generation.fingerprint import adapters_fingerprint

            self._adapters = adapters_fingerprint(found, options)
        self._path = found.container.source.path
        self._smaller_model: Runner | None = None
        self._reloading = threading.Lock()
        self._use(engine)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            "a model or a session cannot be pickled; call framework.load in each process that needs it"
        )

    def _use(self, engine: Engine) -> None:
        budget = Budget(engine, self._options.cache_bytes, self._options.prefix_cache_bytes)
        self.driver = Driver(engine, self.batch_size, budget)
        self.background = Background(self.driver)
        self.engine = engine
        self.drafts = Drafts(engine, self._options.draft, self._found, self.driver.activity)

    def check(self) -> None:
        """Raises unless the model can compute. If a lost worker is back, it is loaded there again."""
        if not self._options.rpc:
            return self.engine.require_open()
        with self._reloading:
            try:
                return self.engine.ping()
            except EngineError as error:
                if (found := self._found) is None:
                    raise
                self.driver.close(str(error))
            self._use(start_engine(found, attrs.evolve(self._options, progress=None)))
            if self._found is None:  # it was closed meanwhile
                self.driver.close()
        return None

    def close(self) -> None:
        # These hold the files open.
        self._found = None
        self.driver.close()
        self.drafts.close()
        if self._smaller_model:
            self._smaller_model.close()
        self._make_tokenizer = lambda: None

    @functools.cached_property
    def fingerprint(self) -> bytes:
        from framework.generation.fingerprint import fingerprint

        found = self._found
        self.engine.require_open()
        assert found
        return fingerprint(found, self._options, self._adapters)

    def require_output(self) -> None:
        """For whatever needs the model to predict tokens."""
        if not self._has_output:
            kind = "is an encoder" if self.engine.is_encoder else "has no output layer"
            use = "rerank" if self.classifier else "embed"
            raise UnsupportedError(f"this model {kind}, so it cannot generate or score text; use it to {use}")

    @functools.cached_property
    def head(self) -> dict[str, Floats]:
        """The weights of the layers after the pooling."""
        found = self._found
        self.engine.require_open()
        assert found
        return {name: np.array(tensor.floats()) for name, tensor in found.checkpoint.head.items()}

    @functools.cached_property
    def optional_tokenizer(self) -> "Tokenizer | None":
        return self._make_tokenizer()

    @property
    def tokenizer(self) -> "Tokenizer":
        self.engine.require_open()
        if self.optional_tokenizer is None:
            raise UnsupportedError(f"{self._path} comes without a tokenizer, so it takes only token ids")
        return self.optional_tokenizer

    @property
    def bos_id(self) -> int | None:
        return self.optional_tokenizer.bos_id if self.optional_tokenizer else None

    @functools.cached_property
    def suppressed_ids(self) -> frozenset[int]:
        ids = self.optional_tokenizer.vocabulary.suppressed_ids if self.optional_tokenizer else ()
        return frozenset(each for each in ids if each < self.engine.n_vocab)

    @functools.cached_property
    def stop_ids(self) -> frozenset[int]:
        tokenizer = self.optional_tokenizer
        return frozenset(
            each for each in (tokenizer.stop_ids if tokenizer else ()) if each < self.engine.n_vocab
        )

    def piece(self, token: int) -> bytes:
        """What the token prints, if anything."""
        tokenizer = self.optional_tokenizer
        return tokenizer.piece(token) if tokenizer and token < len(tokenizer) else b""

    def constraint(self, options: GenerationOptions) -> Guide | None:
        make_guide = current_guide.get()
        if not (options.constraints or make_guide):
            return None
        from framework.generation.constraints.constraint import Constraint, requested

        if make_guide:
            return make_guide(self._token_table, requested(options) if options.constraints else None)
        return Constraint(self._token_table, requested(options))

    @functools.cached_property
    def _token_table(self) -> "TokenTable":
        from framework.generation.constraints.table import TokenTable

        return TokenTable(self.tokenizer, self.engine.n_vocab)

    def adopt_draft(self, draft: "Runner") -> None:
        """It serves every call that leaves the choice to the model, and is closed with it."""
        self._smaller_model = draft
        self._as_draft(draft)

    def draft_finder(self, asked: object) -> Callable[[float], Draft | None] | None:
        if asked == "auto" and not self._smaller_model:
            return self.drafts.automatic()
        if asked == "lookup":
            return None
        draft = self._as_draft(self._smaller_model if asked == "auto" else asked.runner)  # type: ignore[attr-defined, arg-type]
        return lambda _: draft

    def _as_draft(self, other: "Runner") -> Draft:
        other.engine.require_open()
        other.require_output()
        known = self.drafts.given.get(other)
        if not known or known.engine is not other.engine:
            self._require_same_vocabulary(other)
            follow = functools.partial(
                ModelDrafter, other.driver.budget, other.context_length, other.batch_size
            )
            cost = other.pass_bytes / self.pass_bytes
            known = self.drafts.given[other] = Draft(other.engine, cost, follow, is_optional=False)
        return known

    def _require_same_vocabulary(self, draft: "Runner") -> None:
        if self.optional_tokenizer and draft.optional_tokenizer:
            n_tokens = max(len(self.tokenizer), len(draft.tokenizer))
            # Models of one family differ in their padding, and sometimes in a few added tokens.
            pairs = ((self.piece(token), draft.piece(token)) for token in range(n_tokens))
            same = all(a == b or not (a and b) for a, b in pairs) and (
                abs(len(self.tokenizer) - len(draft.tokenizer)) <= 1024
            )
        else:
            same = self.engine.n_vocab == draft.engine.n_vocab
        if not same:
            raise OptionError(f"draft must have this model's vocabulary, but {draft._path.name} has another")

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        self.engine.require_open()
        if isinstance(prompt, str):
            tokenizer = self.tokenizer
            # An empty text starts from the token that the model saw between texts.
            start = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
            prompt = tokenizer.encode(prompt) or ([] if start is None else [start])
        tokens = self.checked_ids(prompt)
        if not tokens:
            raise OptionError("the prompt is empty; give at least one token")
        return tokens

    def checked_ids(self, ids: Iterable[int], where: str = "") -> list[int]:
        """As a new list."""
        given: Any = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if isinstance(given, str | bytes | dict | set) or not isinstance(given, Iterable):
            raise OptionError(f"expected text or a list of token ids, not {reprlib.repr(ids)}")
        tokens, n_vocab = list(given), self.engine.n_vocab
        for token in tokens:
            if type(token) is not int and not is_integer(token):
                advice = _MISTAKEN_LISTS.get(type(token), "")
                raise OptionError(f"{where}token id {reprlib.repr(token)} is not an integer{advice}")
            if not 0 <= token < n_vocab:
                raise OptionError(
                    f"{where}token id {token} is out of range: this model's ids run from 0 to {n_vocab - 1}"
                )
        return list(map(int, tokens))
