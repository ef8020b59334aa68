"""From logits to a token: a chain of steps that narrow down the runtime's `Candidates`."""

import math
import random
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import attrs
import numpy as np

from framework.errors import Error, OptionError, PluginError
from framework.formats.codecs import Floats
from framework.generation import sequences
from framework.generation.hints import Guide
from framework.generation.jobs import not_a_number
from framework.generation.options import GenerationOptions
from framework.generation.phrases import PhraseBan
from framework.native.bindings import native
from framework.plugin.hooks import SamplerFunction
from framework.validation import suggestion

if TYPE_CHECKING:
    from framework.generation.runner import Runner

Step = Callable[[], None]

# The built-in samplers, in their default order.
PENALTIES = ("penalties", "dry")
FILTERS = ("top_k", "top_a", "tfs", "typical", "top_p", "min_p", "xtc", "temperature")


def _reach(window: int, runner: "Runner") -> int:
    return runner.context_length if window < 0 else int(window)


def _n_kept_first(options: GenerationOptions) -> int:
    """How many tokens are left by the first step that looks at all of them, if it only counts. Else 0."""
    if any(each not in (*PENALTIES, *FILTERS) for each in options.samplers):
        return 0
    if not options.temperature:
        return 1
    first = next(each for each in (*options.samplers, *FILTERS) if each in FILTERS)
    return int(options.top_k) if first == "top_k" and not (options.mirostat or options.top_n_sigma) else 0


class Sampler:
    """`history` is the prompt, to which the caller adds each token that it takes."""

    def __init__(
        self,
        runner: "Runner",
        options: GenerationOptions,
        history: list[int],
        seed: int,
        banned: Collection[int] = (),
        constraint: Guide | None = None,
    ) -> None:
        self._runner = runner
        self._candidates = runner.candidates
        self._options = options
        self._history = history
        self._n_prompt = self._n_certain = len(history)
        self._seed = seed
        self._banned = banned
        self._is_constrained = constraint is not None
        self._twin: Sampler | None = None
        self._random = random.Random(seed).random
        self._mu = 2 * options.mirostat_tau  # the surprise, in bits, that mirostat now allows
        self._uses_mirostat = bool(options.mirostat and options.temperature)
        self._steps: list[Step] = [*self._hard_limits(banned, constraint), *self._chain()]

    def __call__(self, logits: Floats) -> int:
        """-1 if the samplers left no token."""
        candidates = self._candidates
        if not candidates.reset(logits):
            raise not_a_number()
        for step in self._steps:
            step()
        token = candidates.draw(self._seed, len(self._history) - self._n_prompt)[0]
        if self._uses_mirostat and token >= 0:
            surprise = -candidates.log_probability(token) / math.log(2)
            self._mu -= self._options.mirostat_eta * (surprise - self._options.mirostat_tau)
        return token

    def n_best(self, n_ahead: int) -> int:
        """So many best logits give the choice that all would, now and `n_ahead` tokens on. 0 if none do.

        Whatever lowers some logits may push as many out of the best, so that many more are needed.
        """
        if not self._least_n_best:
            return 0
        options, history, penalised = self._options, self._history, set[int]()
        if options.repetition_penalty != 1 and (window := _reach(options.repetition_window, self._runner)):
            penalised.update(history[-window:])
        if options.presence_penalty or options.frequency_penalty:
            penalised.update(history[self._n_prompt :])
        return self._least_n_best + (len(penalised) + n_ahead if penalised else 0)

    @cached_property
    def _least_n_best(self) -> int:
        options = self._options
        biases = [*(options.logit_bias or {}).values(), *(bias for _, bias in options.sequence_bias)]
        penalties = options.repetition_penalty - 1, options.presence_penalty, options.frequency_penalty
        may_raise = max(biases, default=0) > 0 or min(penalties) < 0
        may_lower_any = (
            self._is_constrained
            or options.banned_strings
            or options.no_repeat_ngram_size
            or options.dry_multiplier
        )
        if may_raise or may_lower_any or not (n_kept := _n_kept_first(options)):
            return 0
        ends = self._runner.stop_ids if options.min_tokens or options.min_length else ()
        banned = {*self._banned, *ends, *options.banned_tokens, *options.banned_first_tokens}
        return n_kept + len(banned) + len(biases) + len(options.banned_sequences)

    def imitate(self, logits: Floats, guesses: list[int]) -> tuple[int, int, float]:
        """For a draft: `Candidates.draw` after these guesses, with the same random numbers."""
        twin = self._twin = self._twin or self._make_twin()
        twin._history[twin._n_certain :] = self._history[twin._n_certain :] + guesses
        twin._n_certain, twin._mu = len(self._history), self._mu
        if not self._candidates.reset(logits):
            return -1, -1, 0
        for step in twin._steps:
            step()
        if not self._options.temperature:
            return self._candidates.leaders()
        return self._candidates.draw(self._seed, len(twin._history) - self._n_prompt)

    def _make_twin(self) -> "Sampler":
        """Without the steps that keep a state, and the caller's own, which must see each token once."""
        options = self._options
        built_in = tuple(each for each in options.samplers if each in (*PENALTIES, *FILTERS))
        plain = attrs.evolve(options, samplers=built_in, dry_multiplier=0, xtc_probability=0)
        twin = Sampler(self._runner, plain, self._history[: self._n_prompt], self._seed, self._banned)
        if not options.temperature:
            twin._steps.pop()  # which would leave no runner-up
        return twin

    def close(self) -> None:
        """The steps refer back to this object, which would otherwise wait for the garbage collector."""
        self._steps = []
        if self._twin:
            self._twin.close()

    def _hard_limits(self, banned: Collection[int], constraint: Guide | None) -> Iterator[Step]:
        options, candidates = self._options, self._candidates
        if constraint:
            yield lambda: None if (bits := constraint.allowed()) is None else candidates.allow(bits)
        if options.banned_strings:
            ban = PhraseBan(self._runner.tokenizer, self._runner.engine.n_vocab, options.banned_strings)
            yield lambda: candidates.allow(ban.allowed(self._history))
        biases = dict(options.logit_bias or {})
        self._runner.checked_ids(list(biases), "logit_bias: ")
        self._runner.checked_ids(options.banned_tokens, "banned_tokens: ")
        biases.update(dict.fromkeys((*banned, *options.banned_tokens), -math.inf))
        if biases:
            yield partial(candidates.add, list(map(int, biases)), list(map(float, biases.values())))
        for rule in sequences.rules(self._runner, options, self._history):
            yield partial(self._follow, rule)

    def _follow(self, rule: sequences.Rule) -> None:
        if amounts := rule():
            self._candidates.add(list(amounts), list(amounts.values()))

    def _chain(self) -> Iterator[Step]:
        options, listed = self._options, self._options.samplers
        before, after = ([name for name in group if name not in listed] for group in (PENALTIES, FILTERS))
        for name in before:
            yield from self._steps_of(name)
        if (
            options.top_n_sigma and options.temperature
        ):  # it measures the whole vocabulary, so no filter goes first
            yield partial(self._candidates.top_n_sigma, float(options.top_n_sigma))
        for each in (*listed, *after):
            yield from self._steps_of(each)
        if not options.temperature:
            yield partial(self._candidates.top_k, 1)
        elif options.mirostat:
            yield self._mirostat

    def _steps_of(self, sampler: str | SamplerFunction) -> Iterator[Step]:
        options = self._options
        if not isinstance(sampler, str):
            yield partial(self._apply, sampler)
        elif sampler in PENALTIES:
            yield from self._penalties() if sampler == "penalties" else self._dry()
        elif sampler not in FILTERS:
            yield partial(self._apply, self._from_plugin(sampler))
        elif options.temperature and sampler == "temperature":
            yield from self._temperature()
        elif options.temperature and not options.mirostat:
            yield from self._filter(sampler)

    def _temperature(self) -> Iterator[Step]:
        options, candidates = self._options, self._candidates
        middle, spread = float(options.temperature), float(options.dynatemp_range)
        if spread:
            lowest, exponent = max(middle - spread, 0), float(options.dynatemp_exponent)
            span = middle + spread - lowest
            yield lambda: candidates.temperature(
                max(lowest + span * candidates.uncertainty() ** exponent, 1e-3)
            )
        elif middle != 1:
            yield partial(candidates.temperature, middle)
        if options.smoothing_factor:
            yield partial(candidates.smooth, float(options.smoothing_factor))

    def _filter(self, name: str) -> Iterator[Step]:
        options, candidates = self._options, self._candidates
        if name == "top_k":
            yield partial(candidates.top_k, int(options.top_k))
            return
        method, value, neutral = {
            "top_a": (candidates.top_a, options.top_a, 0),
            "tfs": (candidates.tail_free, options.tfs_z, 1),
            "typical": (candidates.typical, options.typical_p, 1),
            "top_p": (candidates.top_p, options.top_p, 1),
            "min_p": (candidates.min_p, options.min_p, 0),
            "xtc": (self._xtc, options.xtc_probability, 0),
        }[name]
        if value != neutral:
            yield partial(method, float(value))

    def _penalties(self) -> Iterator[Step]:
        options, history, penalise = self._options, self._history, self._candidates.penalise
        factor, window = float(options.repetition_penalty), _reach(options.repetition_window, self._runner)
        presence, frequency = float(options.presence_penalty), float(options.frequency_penalty)
        if factor != 1 and window and options.repetition_slope < 1:
            yield partial(self._sloped_penalty, factor, window)
        elif factor != 1 and window:
            yield lambda: penalise(history[-window:], factor, 0, 0)
        if presence or frequency:
            yield lambda: penalise(history[self._n_prompt :], 1, presence, frequency)

    def _sloped_penalty(self, factor: float, window: int) -> None:
        recent = self._history[-window:]
        newer = recent[len(recent) // 2 :]
        older = list(set(recent).difference(newer))
        self._candidates.penalise(newer, factor, 0, 0)
        self._candidates.penalise(older, 1 + (factor - 1) * float(self._options.repetition_slope), 0, 0)

    def _dry(self) -> Iterator[Step]:
        if self._options.dry_multiplier and self._options.dry_window:
            yield _Dry(self._runner, self._options, self._history)

    def _xtc(self, probability: float, /) -> None:
        if self._random() < probability:
            self._candidates.exclude_top(float(self._options.xtc_threshold))

    def _mirostat(self) -> None:
        if self._options.mirostat == 1:
            self._candidates.zipf_top_k(float(self._mu))
        else:
            self._candidates.min_probability(0.5 ** max(float(self._mu), 0))

    def _from_plugin(self, name: str) -> SamplerFunction:
        known = [*PENALTIES, *FILTERS]
        for plugin, factories in self._runner.registry.ask("samplers"):
            if name in factories:
                try:
                    made: SamplerFunction = factories[name](self._options)
                except Error:
                    raise
                except Exception as error:
                    raise PluginError(f"the plugin {plugin} could not make {name}: {error!r}") from error
                return made
            known += factories
        raise OptionError(
            f"samplers: there is none named {name!r} among {', '.join(known)}{suggestion(name, known)}"
        )

    def _apply(self, function: SamplerFunction) -> None:
        logits = np.empty(self._runner.engine.n_vocab, np.float32)
        self._candidates.write(logits)
        try:
            result = function(logits, self._history)
            changed = logits if result is None else np.ascontiguousarray(result, np.float32)
        except Error:
            raise
        except Exception as error:
            raise OptionError(f"the sampler {function!r} raised {error!r}") from error
        if changed.shape != logits.shape or not self._candidates.reset(changed):
            raise OptionError(
                f"the sampler {function!r} must give {len(logits)} logits, none of them NaN or plus infinity"
            )


class _Dry:
    """Penalises a token by the length of the earlier passage that it would go on repeating."""

    def __init__(self, runner: "Runner", options: GenerationOptions, history: list[int]) -> None:
        self._runner = runner
        self._options = options
        self._history = history
        self._breakers = [each.encode(errors="replace") for each in options.dry_breakers]
        self._longest = max(map(len, self._breakers), default=1)
        self._window = _reach(options.dry_window, runner)
        self._read = max(0, len(history) - self._window)
        self._tail = b""  # the latest text, in which a breaker may have begun
        self._unbroken = 0  # tokens since the last breaker

    def __call__(self) -> None:
        options = self._options
        for token in self._history[self._read :]:
            piece = self._runner.piece(token)
            text = self._tail + piece
            broken = any(each in text[max(0, len(self._tail) - len(each) + 1) :] for each in self._breakers)
            self._unbroken = 0 if broken else self._unbroken + 1
            self._tail = text[-self._longest :]
        self._read = len(self._history)
        allowed = int(options.dry_allowed_length)
        if self._unbroken < allowed:
            return
        found = native.repeats(self._history[-self._window :], allowed, self._unbroken)
        tokens = [token for token in found if not self._is_breaker(token)]
        if tokens:
            growth = math.log(options.dry_base)
            # Capped where the penalty would no longer fit a float.
            sizes = [math.exp(min(growth * (found[token] - allowed), 60)) for token in tokens]
            self._runner.candidates.add(tokens, [-float(options.dry_multiplier) * size for size in sizes])

    def _is_breaker(self, token: int) -> bool:
        piece = self._runner.piece(token)
        return any(each in piece for each in self._breakers)
