"""Which draft a call gets."""

import weakref
from collections.abc import Callable

from framework.generation.results import Activity
from framework.generation.speculation.drafts import Draft
from framework.generation.speculation.lookup import CHANCE_BY_LENGTH
from framework.generation.speculation.odds import OddsByEvidence
from framework.generation.speculation.rounding import Rounding
from framework.loading.identify import Identified
from framework.runtime.engine import Engine


class Drafts:
    """Those of one engine. `setting` is the `draft` that its model was loaded with."""

    def __init__(
        self, engine: Engine, setting: object, found: Identified | None, activity: Callable[[], Activity]
    ) -> None:
        self.own: Draft | None = None  # its predictor
        self.lookup_odds = OddsByEvidence(CHANCE_BY_LENGTH)  # or short calls would never learn them
        self.given: weakref.WeakKeyDictionary[object, Draft] = weakref.WeakKeyDictionary()  # by their owners
        # Where results depend on the batch, guessing would let the clock decide near-ties.
        self._guesses_unasked = engine.is_exact if setting == "auto" else setting is not None
        self._rounding: Rounding | None = None
        if setting == "auto" and found:
            tensors = found.checkpoint.tensors
            matrices = {name: tensors[name] for name in found.blueprint.matrices(tensors)}
            self._rounding = Rounding.if_it_pays(engine, matrices, lambda: activity().running)
        if engine.is_exact:
            engine.expect_changing_shapes()

    def guesses_with(self, asked: object) -> bool:
        return self._guesses_unasked if asked == "auto" else asked is not None

    def automatic(self) -> Callable[[float], Draft | None] | None:
        """What finds the draft, given how many tokens a text may still get."""
        if self.own:
            return lambda _: self.own
        return self._rounding.draft if self._rounding else None

    def close(self) -> None:
        if self.own:
            self.own.engine.close()
        if self._rounding:
            self._rounding.close()
