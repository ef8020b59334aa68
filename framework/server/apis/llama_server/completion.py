"""`/completion` and `/infill`."""

from collections.abc import Iterator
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

# The most tokens around a gap's texts, and around another file's.
_MARKS, _FILE_MARKS = 32, 12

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
        if "infill" in (self.samplers or ()):
            raise wrong("samplers", "without infill, which is for /infill")
        for prompt in self.prompt:
            if isinstance(prompt, list):
                served.require_short(sum(len(each) or 1 if isinstance(each, str) else 1 for each in prompt))
        prompts = [each if isinstance(each, str) else mixed_ids(served, each, None) for each in self.prompt]
        return GenerationRequest(prompts, self.generation_options(served), self.n)


class Extra(Fields):
    filename: str = "tmp"
    text: str = ""


class InfillFields(TextFields):
    input_prefix: str
    input_suffix: str
    prompt: str = ""  # the line up to the cursor
    input_extra: Many[Extra] = []

    def request(self, served: Served) -> tuple[GenerationRequest, bool]:
        """Also whether any of the other files was left out."""
        prefix, files = self.input_prefix + self.prompt, [*self._latest_files(served)][::-1]
        asked = GenerationRequest(
            [Gap(prefix, self.input_suffix, files)], self.generation_options(served), self.n
        )
        return asked, len(files) < len(self.input_extra)

    def _latest_files(self, served: Served) -> Iterator[tuple[str, str]]:
        """From the last one back, for as long as they leave room for the reply."""

        def count(text: str) -> int:
            return len(served.model.tokenize(text[: served.longest_text], False))

        if not self.input_extra:
            return
        context = served.model.context_length
        reply = context // 4 if self.max_tokens is None or self.max_tokens < 0 else self.max_tokens
        room = context - reply - _MARKS - count(self.input_prefix + self.prompt) - count(self.input_suffix)
        for extra in reversed(self.input_extra):
            if (room := room - count(extra.filename) - count(extra.text) - _FILE_MARKS) < 0:
                return
            yield extra.filename, extra.text


@router.post("/completion")
@router.post("/completions")
async def completion(request: Request) -> Response:
    fields, work = await admitted(request, CompletionFields)
    return await TextReply(work, fields).to(await work.prepare(fields.request, work.served))


@router.post("/infill")
async def infill(request: Request) -> Response:
    fields, work = await admitted(request, InfillFields)
    asked, is_truncated = await work.prepare(fields.request, work.served)
    return await TextReply(work, fields, is_truncated).to(asked)
