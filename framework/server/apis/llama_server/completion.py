"""`/completion` and `/infill`."""

from typing import Annotated, Any

from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.admission import MOST_TEXTS, admitted
from framework.server.apis.llama_server.fields import TextFields, is_mixed, mixed_ids
from framework.server.apis.llama_server.reply import TextReply
from framework.server.generation.request import Gap, GenerationRequest
from framework.server.served import Served
from framework.server.wire.fields import Fields, Many, expecting, wrong
from framework.server.wire.routing import Router

_MARKS = 8  # tokens around a gap's texts, with some to spare

router = Router()


def _listed(given: Any) -> Any:
    """A list that has an id among its entries is one prompt."""
    is_one = not isinstance(given, list) or any(type(each) is int for each in given)
    return [given] if is_one else given


class CompletionFields(TextFields):
    prompt: Annotated[
        list[Any],
        expecting(
            "a text, a list of texts and token ids, or a list of those",
            lambda given: given != [] and all(map(is_mixed, _listed(given))),
            _listed,
        ),
    ]

    def request(self, served: Served) -> GenerationRequest:
        if len(self.prompt) > (most := MOST_TEXTS // self.n):
            raise wrong("prompt", f"a list of 1 to {most} prompts when n_cmpl is {self.n}")
        for prompt in self.prompt:
            if isinstance(prompt, list):
                served.require_short(sum(len(each) or 1 if isinstance(each, str) else 1 for each in prompt))
        prompts = [each if isinstance(each, str) else mixed_ids(served, each, None) for each in self.prompt]
        return GenerationRequest(prompts, self.generation_options(served), self.n)


class Extra(Fields):
    filename: str = ""
    text: str = ""


class InfillFields(TextFields):
    input_prefix: str
    input_suffix: str
    prompt: str = ""  # the line up to the cursor
    input_extra: Many[Extra] = []

    def gap(self, served: Served) -> tuple[Gap, bool]:
        """With the latest of the other files that leave room for the reply, and whether any was left out."""

        def count(text: str) -> int:
            return len(served.model.tokenize(text[: served.longest_text], False))

        texts, context = [self.input_prefix + self.prompt], served.model.context_length
        reply = context // 4 if self.max_tokens is None or self.max_tokens < 0 else self.max_tokens
        room = (
            context - reply - _MARKS - count(texts[0]) - count(self.input_suffix) if self.input_extra else 0
        )
        for extra in reversed(self.input_extra):
            text = f"--- {extra.filename} ---\n{extra.text}\n\n"
            if (room := room - count(text)) < 0:
                break
            texts.append(text)
        return Gap("".join(reversed(texts)), self.input_suffix), len(texts) <= len(self.input_extra)

    def request(self, served: Served, gap: Gap) -> GenerationRequest:
        return GenerationRequest([gap], self.generation_options(served), self.n)


@router.post("/completion")
@router.post("/completions")
async def completion(request: Request) -> Response:
    fields, work = await admitted(request, CompletionFields)
    return await TextReply(work, fields).to(await work.prepare(fields.request, work.served))


@router.post("/infill")
async def infill(request: Request) -> Response:
    fields, work = await admitted(request, InfillFields)
    gap, is_truncated = await work.prepare(fields.gap, work.served)
    return await TextReply(work, fields, is_truncated).to(
        await work.prepare(fields.request, work.served, gap)
    )
