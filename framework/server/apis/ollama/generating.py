"""`chat` and `generate`. Without anything to answer, either one only loads or unloads its model."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator
from starlette.requests import Request
from starlette.responses import Response

from framework import Chunk, Completion
from framework.chat import ChatChunk, ChatCompletion
from framework.server.apis.common.admission import admit
from framework.server.apis.ollama.fields import GeneratingFields, NoImages
from framework.server.apis.ollama.reply import LinesReply, head, thinking
from framework.server.generation.conversation import Conversation
from framework.server.generation.request import Gap, GenerationRequest, Input
from framework.server.served import Served
from framework.server.service import Work, service_of
from framework.server.wire.fields import Fields, Many, named, wrong
from framework.server.wire.parsing import read_json
from framework.server.wire.rendering import Json, to_json
from framework.server.wire.routing import Router
from framework.server.wire.sending import json_response

_PLAIN_TEMPLATE = re.compile(r"\{\{-?\s*\.Prompt\s*-?\}\}")

router = Router()


class Message(Fields):
    role: str
    content: str = ""
    thinking: str | None = None
    tool_calls: list[Any] | None = None
    tool_call_id: str | None = None
    name: str | None = named("tool_name")
    images: NoImages = None

    def message(self) -> Json:
        return {name: value for name, value in self if value is not None} | {"role": self.role.lower()}


class ChatFields(GeneratingFields):
    messages: Many[Message] = []
    tools: list[Any] = []

    def request(self, served: Served) -> GenerationRequest:
        messages = [each.message() for each in self.messages]
        return self.request_for(served, self.conversation(served, messages, self.tools))


def _from_context(given: Any) -> Any:
    try:
        return read_json(bytes(given).decode() or "[]") if isinstance(given, list) else given
    except (ValueError, TypeError):
        raise ValueError("must be one that this server gave") from None


def _has_template(served: Served) -> bool:
    own = served.tokenizer and served.tokenizer.vocabulary.chat_template
    return bool(own or served.chat_options.get("template"))


class GenerateFields(GeneratingFields):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    raw: bool = False
    template: str = ""
    # Clients only hand it back. As the bytes of the messages, it goes through the template like a chat.
    context: Annotated[Many[Message], BeforeValidator(_from_context)] = []
    images: NoImages = None

    def messages(self) -> list[Json]:
        earlier = [each.message() for each in self.context if not (self.system and each.role == "system")]
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, *earlier, {"role": "user", "content": self.prompt}]

    def request(self, served: Served) -> GenerationRequest:
        if self.template and not _PLAIN_TEMPLATE.fullmatch(self.template):
            raise wrong("template", 'empty; format the prompt yourself, and send "raw": true')
        if (self.raw or self.suffix) and (self.system or self.context):
            raise wrong("system" if self.system else "context", "empty with raw or a suffix")
        messages = self.messages()
        has_template = _has_template(served) or messages[0]["role"] == "system"
        given: Input
        if self.raw or self.suffix or self.template or not has_template:
            if self.think and (self.think.switch or self.think.effort):
                raise wrong("think", "false where the prompt goes through no chat template")
            text = "".join(each["content"] for each in messages)
            given = Gap(text, self.suffix) if self.suffix else text
        else:
            given = self.conversation(served, messages, [])
        return self.request_for(served, given)


class ChatReply(LinesReply):
    def said(self, written: Chunk | Completion) -> Json:
        message = {"role": "assistant", "content": written.text, **thinking(written)}
        if isinstance(written, ChatChunk | ChatCompletion) and written.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}}
                for index, call in enumerate(written.tool_calls)
            ]
        return {"message": message}


class GenerateReply(LinesReply):
    def __init__(self, work: Work, fields: GenerateFields, given: Input) -> None:
        super().__init__(work, fields)
        self._fields = fields
        # Without the turns that were cut, or the context would grow for ever.
        self._messages = given.messages if isinstance(given, Conversation) else fields.messages()

    def said(self, written: Chunk | Completion) -> Json:
        return {"response": written.text, **thinking(written)}

    def last_words(self, done: Completion) -> Json:
        if self._fields.raw or self._fields.suffix:
            return {}
        messages = [*self._messages, {"role": "assistant", "content": done.text}]
        return {"context": iter(to_json(messages).encode())}


async def _only_load(request: Request, fields: GeneratingFields, said: Json) -> Response:
    service = service_of(request)
    if fields.keep_alive == 0:
        name, reason = (await service.card(fields.model)).name, "unload"
        await service.unload(name)
    else:
        name, reason = (await admit(request, fields)).served.name, "load"
    return json_response({**head(name), **said, "done": True, "done_reason": reason})


@router.post("/api/chat")
async def chat(request: Request) -> Response:
    fields = await ChatFields.of(request)
    if not fields.messages:
        return await _only_load(request, fields, {"message": {"role": "assistant", "content": ""}})
    work = await admit(request, fields)
    return await ChatReply(work, fields).to(await work.prepare(fields.request, work.served))


@router.post("/api/generate")
async def generate(request: Request) -> Response:
    fields = await GenerateFields.of(request)
    if not (fields.prompt or fields.suffix):
        return await _only_load(request, fields, {"response": ""})
    work = await admit(request, fields)
    asked = await work.prepare(fields.request, work.served)
    return await GenerateReply(work, fields, *asked.inputs).to(asked)
