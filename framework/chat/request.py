"""Starts the generation that answers a conversation."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from framework.chat.options import ChatOptions
from framework.chat.prompt import ChatPrompt, build_prompt
from framework.chat.reply import ChatStream
from framework.errors import OptionError
from framework.generation import hints
from framework.generation.generator import Generator
from framework.generation.options import GenerationOptions
from framework.validation import require_known


class Request:
    """Checked options, which serve any number of conversations."""

    def __init__(self, target: Generator, options: Mapping[str, Any]) -> None:
        own = attrs.fields_dict(ChatOptions)
        require_known(options, own | attrs.fields_dict(GenerationOptions))
        self._target = target
        self._chat = ChatOptions(**{name: value for name, value in options.items() if name in own})
        self._options = {name: value for name, value in options.items() if name not in own}
        self._asked = target.generation_options(**self._options)

    def prepare(self, messages: Any) -> Callable[[], ChatStream]:
        """Renders the prompt now, and returns what starts the reply."""
        target, has_schema = self._target, "json_schema" in self._asked.constraints
        prompt = build_prompt(target.tokenizer, target.runner.registry, messages, self._chat, has_schema)
        if prompt.must_call and (
            others := [each for each in self._asked.constraints if each != "json_schema"]
        ):
            raise OptionError(f"{others[0]} cannot be combined with a tool_choice that requires a call")
        return lambda: self._start(prompt)

    def _start(self, prompt: ChatPrompt) -> ChatStream:
        options, asked, controls = dict(self._options), self._asked, prompt.dialect.controls.ids
        is_free = not prompt.must_call and not asked.constraints
        if is_free:  # a constraint ends the reply itself, and may well allow a stop string
            options["stop"] = (*asked.stop, *(end for end in prompt.ends if end not in controls))
        guide = None
        if not is_free or prompt.tools or prompt.reasoning_budget is not None:
            from framework.chat.guiding.guide import Guide  # constraints are slow to import

            guide = functools.partial(Guide, prompt)
        ends = () if asked.ignore_eos else prompt.ends
        reader = prompt.reader()
        # Finding them takes more renders, and a cache that can go back to any token needs none.
        resume_points = prompt.resume_points if self._target.runner.engine.forgets else ()
        with hints.resume_points(resume_points), hints.guided(guide):
            stream = self._target.stream(prompt.ids, **options)
        return ChatStream(
            stream,
            end_ids={controls[end] for end in ends if end in controls},
            reader=reader,
            # After "ASSISTANT:" or "[/INST]", the first space belongs to the template.
            drop_space=is_free and not prompt.begun and not prompt.text[-1:].isspace(),
            prefill=prompt.prefill,
        )
