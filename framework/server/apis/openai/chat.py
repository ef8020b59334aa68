"""Chat completions."""

import itertools
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

import attrs
from starlette.requests import Request
from starlette.responses import Response

from framework import Chunk, Completion
from framework.chat import ChatChunk, ChatCompletion, ToolCallDelta
from framework.server.apis.common.admission import admitted
from framework.server.apis.common.logprobs import Alternatives, chat_logprobs
from framework.server.apis.common.replies import ChatReply
from framework.server.apis.common.sampling import Limit
from framework.server.apis.openai.choices import ChoiceFields, Choices
from framework.server.apis.openai.errors import error_body
from framework.server.apis.openai.reasoning import ReasoningFields
from framework.server.apis.openai.verbosity import Verbosity, instructing
from framework.server.generation.conversation import Conversation
from framework.server.generation.request import GenerationRequest
from framework.server.served import Served
from framework.server.service import Work
from framework.server.wire.errors import RequestError
from framework.server.wire.fields import Many, Object, expecting, named, unimplemented, wrong
from framework.server.wire.rendering import Json
from framework.server.wire.routing import Router
from framework.server.wire.sending import event

router = Router()


class ChatFields(ChoiceFields, ReasoningFields):
    messages: list[Any]  # these and the tools are in the library's own form, and it checks them
    tools: list[Any] = []
    tool_choice: Any = None
    parallel_tool_calls: bool = True
    functions: Annotated[None, unimplemented("send them as tools")] = None
    modalities: Many[Literal["text"]] = []
    audio: Annotated[None, unimplemented("models write only text")] = None
    web_search_options: Annotated[
        None, expecting("absent, as this server cannot search the web", lambda _: False)
    ] = None
    moderation: Annotated[None, unimplemented("leave it out")] = None
    echo: Annotated[None, unimplemented("the reply has only what is added")] = None
    verbosity: Verbosity = "medium"
    max_tokens: Limit | None = named("max_completion_tokens", "max_tokens", "n_predict")
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    chat_template_kwargs: Object = {}
    add_generation_prompt: bool = True
    continue_final_message: bool | None = None

    def conversation(self) -> Conversation:
        return Conversation(
            self.messages and instructing(self.verbosity) + self.messages,
            self.tools,
            self.tool_choice,
            self.wanted_reasoning(),
            self.chat_template_kwargs,
            self.add_generation_prompt,
            self.continue_final_message,
        )

    def request(self, served: Served) -> GenerationRequest:
        if self.top_logprobs and not self.logprobs:
            raise wrong("logprobs", "true when top_logprobs is given")
        options = self.generation_options(served) | {"logprobs": self.top_logprobs if self.logprobs else None}
        return GenerationRequest([self.conversation()], options, self.n)


class ChatCompletionReply(ChatReply):
    def __init__(self, work: Work, fields: ChatFields) -> None:
        super().__init__(work, fields.stream, fields.parallel_tool_calls)
        kind = "chat.completion.chunk" if fields.stream else "chat.completion"
        self._choices = Choices(fields, work.served.name, "chatcmpl", kind)
        self._shows_reasoning = fields.shows_reasoning

    def whole(self, results: Sequence[Completion]) -> Json:
        return self._choices.whole(results, [*map(self._whole, results)], **self._usage())

    async def opening(self) -> AsyncIterator[str]:
        for index in range(len(self.work.streams)):
            yield event(self._choices.piece(index, {"delta": {"role": "assistant", "content": ""}}))

    def frames(self, index: int, chunk: Chunk) -> str:
        assert isinstance(chunk, ChatChunk)
        delta: Json = {"content": chunk.text} if chunk.text else {}
        if chunk.reasoning and self._shows_reasoning:
            delta["reasoning_content"] = chunk.reasoning
        if chunk.tool_call_deltas:
            delta["tool_calls"] = [each.to_dict() for each in _joined_by_call(chunk.tool_call_deltas)]
        frames = ""
        if delta or chunk.logprobs:
            logprobs = chat_logprobs(self.work.served.tokenizer, chunk.logprobs) if chunk.logprobs else None
            frames = event(self._choices.piece(index, {"delta": delta, "logprobs": logprobs}))
        if chunk.finish_reason:
            frames += event(self._choices.piece(index, {"delta": {}}, chunk.finish_reason))
        return frames

    def closing(self, results: Sequence[Completion]) -> str:
        return self._choices.closing(results, **self._usage())

    def failure(self, error: RequestError) -> str:
        return event(error_body(error))

    def _usage(self) -> dict[str, Json]:
        return {"completion_tokens_details": {"reasoning_tokens": self.n_reasoning_tokens}}

    def _whole(self, done: Completion) -> Json:
        assert isinstance(done, ChatCompletion)
        shown = attrs.evolve(
            done,
            tool_calls=done.tool_calls if self.is_parallel else done.tool_calls[:1],
            reasoning=done.reasoning if self._shows_reasoning else None,
        )
        logprobs = None if done.logprobs is None else chat_logprobs(self.work.served.tokenizer, done.logprobs)
        return {"message": shown.message | {"refusal": None}, "logprobs": logprobs}


def _joined_by_call(deltas: Iterable[ToolCallDelta]) -> Iterator[ToolCallDelta]:
    """OpenAI's client takes two entries of a call's first event for two calls."""
    for _, (first, *rest) in itertools.groupby(deltas, lambda each: each.index):
        yield attrs.evolve(first, arguments="".join(each.arguments for each in (first, *rest)))


@router.post("/v1/chat/completions")
async def chat_completions(request: Request) -> Response:
    fields, work = await admitted(request, ChatFields)
    return await ChatCompletionReply(work, fields).to(await work.prepare(fields.request, work.served))
