"""A request for a text."""

from typing import Annotated

import pydantic

from framework import smart_cut
from framework.server.apis.common.sampling import Sampling, Seed
from framework.server.generation.request import GenerationRequest
from framework.server.served import Served
from framework.server.wire.fields import Fields, Number, integer, named, unimplemented, wrong

_DEFAULTS = {"temperature": 0.75, "top_k": 100, "top_p": 0.92, "repetition_window": 320}
_DEFAULTS |= {"xtc_threshold": 0.2, "dry_window": 320}
MAX_LENGTH = 1024
_ALTERNATIVES = 5
_LEAST_PROMPT = 16  # tokens that a long memory leaves to the end of the prompt


class Keyed(Fields):
    genkey: Annotated[str, pydantic.Field(max_length=256)] = ""


class GenerateFields(Sampling, Keyed):
    memory: str = ""
    prompt: str = ""
    max_length: Annotated[int, integer(-1)] = -1
    max_context_length: Annotated[int, integer(1)] | None = None
    seed: Seed = named("sampler_seed", "seed", default=-1)
    trim_stop: bool = True
    logprobs: bool = False
    adaptive_target: Number = -1
    grammar_retain_state: bool = False
    render_special: Annotated[None, unimplemented("read the tokens, with logprobs")] = None

    def request(self, served: Served) -> GenerationRequest:
        if self.adaptive_target > 0:
            raise wrong("adaptive_target", "0 or less, as adaptive-p is not implemented")
        if self.grammar_retain_state and self.grammar:
            raise wrong("grammar_retain_state", "false, as each request starts its grammar anew")
        stated = served.model.info.generation_defaults
        options = {
            name: _DEFAULTS[name] for name in _DEFAULTS if name not in stated
        } | self.generation_options(served)
        if options.get("temperature", 0) < 0:
            options["temperature"] = 0
        context, has_length = served.model.context_length, self.max_length >= 0
        budget = min(max(self.max_context_length or context, 8), context)
        max_tokens = min(self.max_length if has_length else MAX_LENGTH, budget - max(budget // 5, 1))
        prompt, keep = self._fitted(served, budget, budget - (max_tokens if has_length else budget // 5))
        options |= {"max_tokens": max_tokens, "overflow": "smart", "keep": keep, "context_length": budget}
        options |= {
            "logprobs": _ALTERNATIVES if self.logprobs else None,
            "seed": self.seed if self.seed > 0 else None,
        }
        return GenerationRequest([prompt], options)

    def _fitted(self, served: Served, budget: int, room: int) -> tuple[list[int], int]:
        """Memory and prompt, cut to `room` tokens if over `budget`, and how many of the first always stay."""
        # What cannot fit is dropped anyway, so it is dropped before it costs any time.
        model, memory = served.model, self.memory[: served.longest_text]
        ids = model.prompt_ids(memory + self.prompt[-served.longest_text :], special=True)
        keep = (
            len(model.prompt_ids(memory, special=True)) if memory else int(ids[0] == model.tokenizer.bos_id)
        )
        if len(ids) <= budget:  # the context makes room for the reply if it comes to that
            room = max(room, budget - budget // 5)
        keep = min(keep, max(room - _LEAST_PROMPT, room // 2))
        return ids if len(ids) <= budget else smart_cut(ids, room, keep), keep
