"""Completions of raw text."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import attrs
import pydantic
from starlette.requests import Request
from starlette.responses import Response

from framework import Chunk, Completion, TokenLogprob
from framework.server.apis.common.admission import MOST_TEXTS, Prompts, admitted
from framework.server.apis.common.logprobs import Alternatives, TextLogprobs, joined
from framework.server.apis.common.replies import Reply
from framework.server.apis.common.sampling import Limit
from framework.server.apis.openai.choices import ChoiceFields, Choices
from framework.server.apis.openai.errors import error_body
from framework.server.generation.request import Gap, GenerationRequest
from framework.server.served import Prompt, Served
from framework.server.service import Work
from framework.server.wire.errors import RequestError
from framework.server.wire.fields import Integer, named, wrong
from framework.server.wire.rendering import Json, slices
from framework.server.wire.routing import Router
from framework.server.wire.sending import event

router = Router()


class CompletionFields(ChoiceFields):
    prompt: Prompts
    suffix: str = ""
    max_tokens: Limit = named("max_tokens", "n_predict", default=16)
    best_of: Integer = 1
    logprobs: Alternatives | None = None
    echo: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _null_is_no_limit(cls, given: Any) -> Any:
        return given | {"max_tokens": -1} if given.get("max_tokens", 0) is None else given

    def request(self, served: Served) -> GenerationRequest:
        if len(self.prompt) > (most := MOST_TEXTS // self.n):
            raise wrong("prompt", f"a list of 1 to {most} prompts when n is {self.n}")
        if self.best_of not in (1, self.n):
            raise wrong("best_of", "the same as n")
        gaps = [Gap(prompt, self.suffix) for prompt in self.prompt if self.suffix and isinstance(prompt, str)]
        if self.suffix and len(gaps) < len(self.prompt):
            raise wrong("prompt", "text when there is a suffix")
        options = self.generation_options(served) | {"logprobs": self.logprobs}
        return GenerationRequest(gaps or self.prompt, options, self.n)


@attrs.frozen
class Echo:
    """A prompt that goes before its texts, with the log-probabilities by which test suites score it."""

    text: str
    first_token: int
    scores: Sequence[TokenLogprob]  # of the later tokens

    @staticmethod
    async def of(work: Work, prompt: Prompt, alternatives: int | None) -> "Echo":
        model = work.served.model
        ids = await work.prepare(work.served.raw_prompt, prompt)
        text = prompt if isinstance(prompt, str) else await work.prepare(model.detokenize, ids)
        scores = [] if alternatives is None else await model.ascore(ids, alternatives=alternatives)
        return Echo(text, ids[0], scores)


class CompletionReply(Reply):
    def __init__(self, work: Work, fields: CompletionFields, echoes: Sequence[Echo]) -> None:
        super().__init__(work, fields.stream)
        self._choices = Choices(fields, work.served.name, "cmpl", "text_completion")
        self._echoes = [echo for echo in echoes for _ in range(fields.n)]
        self._has_logprobs = fields.logprobs is not None
        self._logprobs: dict[int, TextLogprobs] = {}

    def whole(self, results: Sequence[Completion]) -> Json:
        return self._choices.whole(results, [self._whole(*each) for each in enumerate(results)])

    async def opening(self) -> AsyncIterator[str]:
        for index, echo in enumerate(self._echoes):
            yield "data: "
            async for text in slices(self._choices.piece(index, self._echoed(echo))):
                yield text
            yield "\n\n"

    def frames(self, index: int, chunk: Chunk) -> str:
        frames = ""
        if chunk.text or chunk.logprobs:
            frames = event(self._choices.piece(index, self._scored(index, chunk)))
        if chunk.finish_reason:
            frames += event(self._choices.piece(index, {"text": ""}, chunk.finish_reason))
        return frames

    def closing(self, results: Sequence[Completion]) -> str:
        return self._choices.closing(results)

    def failure(self, error: RequestError) -> str:
        return event(error_body(error))

    def _whole(self, index: int, done: Completion) -> Json:
        rest = self._scored(index, done)
        if not self._echoes:
            return rest
        start = self._echoed(self._echoes[index])
        logprobs = joined(start["logprobs"], rest["logprobs"]) if self._has_logprobs else None
        return {"text": start["text"] + done.text, "logprobs": logprobs}

    def _echoed(self, echo: Echo) -> Json:
        if not self._has_logprobs:
            return {"text": echo.text}
        logprobs = TextLogprobs(self.work.served.tokenizer).prompt(echo.first_token, echo.scores)
        return {"text": echo.text, "logprobs": logprobs}

    def _scored(self, index: int, written: Chunk | Completion) -> Json:
        if written.logprobs is None:
            return {"text": written.text}
        if index not in self._logprobs:
            offset = len(self._echoes[index].text) if self._echoes else 0
            self._logprobs[index] = TextLogprobs(self.work.served.tokenizer, offset)
        return {"text": written.text, "logprobs": self._logprobs[index](written.logprobs)}


@router.post("/v1/completions")
async def completions(request: Request) -> Response:
    fields, work = await admitted(request, CompletionFields)
    asked, echoed = await work.prepare(fields.request, work.served), fields.prompt if fields.echo else []
    echoes = await work.wait(*(Echo.of(work, prompt, fields.logprobs) for prompt in echoed))
    return await CompletionReply(work, fields, echoes).to(asked)
