"""Gives a model that has just loaded its predictor."""

import functools
import logging
from collections.abc import Callable, Iterator

from framework.errors import Error, OutOfMemoryError, reporting_memory
from framework.formats.container import Source
from framework.generation.runner import Runner
from framework.generation.speculation.drafts import Draft
from framework.generation.speculation.predictors import AssistantDrafter, PredictorDrafter
from framework.loading.identify import Identified
from framework.loading.predictors import own_predictor, places_beside, predictor_in
from framework.loading.sources import locate
from framework.native.memory import available_bytes
from framework.plugin.architecture import Predictor
from framework.runtime.options import LoadOptions
from framework.runtime.predictor import require_sharing, start_predictor

_MOST_OF_SPARE = 0.25  # of memory, for one that nobody asked for
_OUTPUT_COST = 0.03  # in the model's passes, until it is measured

logger = logging.getLogger(__name__)


def start_given(runner: Runner, found: Identified, options: LoadOptions) -> None:
    """The one that `options.draft` names."""
    require_sharing(runner.engine)
    predictor = predictor_in(locate(options.draft).source, found, runner.registry)
    _start(runner, found, predictor, options, is_optional=False)


def start_if_any(runner: Runner, found: Identified, options: LoadOptions) -> None:
    """The model does as well without one, so nothing that is wrong with it is an error."""
    if not (found.reading.architecture.predictor and runner.engine.in_process and runner.engine.is_exact):
        return
    for read in _candidates(runner, found):
        try:
            with reporting_memory():
                if predictor := read():
                    _start(runner, found, predictor, options, is_optional=True)
                    return
        except Error as error:
            level = logging.INFO if isinstance(error, OutOfMemoryError) else logging.WARNING
            logger.log(level, "the model's predictor is not used: %s", error)


def _candidates(runner: Runner, found: Identified) -> Iterator[Callable[[], Predictor | None]]:
    yield lambda: own[1] if (own := own_predictor(found)) else None
    for path in places_beside(found):
        yield functools.partial(predictor_in, Source((path,)), found, runner.registry)


def _start(
    runner: Runner, found: Identified, predictor: Predictor, options: LoadOptions, is_optional: bool
) -> None:
    room = available_bytes() * (_MOST_OF_SPARE if is_optional else 1)
    engine = start_predictor(runner.engine, found, predictor, options, room)
    own, model = predictor.blueprint, found.blueprint
    cost = _OUTPUT_COST + own.n_layer / model.n_layer * (own.width / model.width) ** 2
    drafter = AssistantDrafter if predictor.reads_cache else PredictorDrafter
    runner.drafts.own = Draft(engine, cost, drafter, is_optional)
