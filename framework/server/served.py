"""A model under its id."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework import Error, Model
from framework.chat import render
from framework.server.health import Health
from framework.server.wire.errors import too_long

Prompt = str | Sequence[int]

_GREETING = [{"role": "user", "content": "Hi"}]


class Served:
    """The methods that take text belong in a thread."""

    def __init__(self, name: str, model: Model, chat_options: Mapping[str, Any]) -> None:
        self.name = name
        self.model = model
        self.chat_options = dict(chat_options)  # the operator's, for this model
        self.health = Health(name, model)
        self.tokenizer = tokenizer = model.tokenizer if model.has_tokenizer else None
        longest_token = tokenizer.vocabulary.tokens.longest if tokenizer else 0
        # More characters cannot fit the context, so there is no need to tokenise them to find out.
        self.longest_text = model.context_length * max(longest_token, 16)
        if tokenizer:
            tokenizer.encode("Hi")  # builds its tables now, and not in the first request
        if (
            chat_options and tokenizer and not model.info.is_encoder
        ):  # a bad one should show before anyone asks
            self.try_chat(**chat_options)

    def try_chat(self, **options: Any) -> None:
        """Raises what any conversation with these options would."""
        render(self.model, _GREETING, **options)

    def can_reason(self, template: str | None) -> bool:
        try:
            self.try_chat(template=template, reasoning=True)
        except Error:
            return False
        return True

    def require_short(self, n_characters: int) -> None:
        if n_characters > self.longest_text:
            context = self.model.context_length
            raise too_long(
                f"the prompt has {n_characters} characters, but the context holds {context} tokens"
            )

    def raw_prompt(self, prompt: Prompt) -> list[int]:
        """Clients that send raw text apply a chat template themselves, so its control tokens count."""
        self.require_short(len(prompt))
        return self.model.prompt_ids(prompt, special=True)
