"""Embeddings."""

import base64
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator
from starlette.requests import Request
from starlette.responses import Response

from framework.server.apis.common.admission import ModelFields, admitted, prompts
from framework.server.apis.common.retrieval import MOST_INPUTS, Count, embed
from framework.server.served import Prompt, Served
from framework.server.wire.errors import RequestError
from framework.server.wire.fields import named, unimplemented
from framework.server.wire.routing import Router
from framework.server.wire.sending import large_response

_FOREIGN_IDS = (
    "input has lists of token ids, which may be another tokenizer's and would then give wrong vectors; send "
    "text, for which LangChain's OpenAIEmbeddings needs check_embedding_ctx_length=False, or say "
    '"own_tokens": true if the ids are this model\'s'
)

_JINAS_ROLES = {"retrieval.query": "query", "retrieval.passage": "document"}
_N_PRINTABLE = (
    94  # OpenAI's first ids are ASCII's printable characters, so any text may start or end with one
)

router = Router()


def _role(name: str) -> str:
    return _JINAS_ROLES.get(name, name)


class EmbeddingFields(ModelFields):
    task: ClassVar[str] = "embed"
    input: Annotated[list[Prompt], prompts(MOST_INPUTS)]
    encoding_format: Literal["float", "base64"] = "float"
    # The other names are Jina's and Voyage's.
    dimensions: Count | None = named("dimensions", "output_dimension")
    own_tokens: bool = False
    pooling: str | None = None
    normalize: bool = named("normalize", "normalized", default=True)  # OpenAI's clients count on it
    prompt_name: Annotated[str, AfterValidator(_role)] | None = named("prompt_name", "input_type", "task")
    truncate: bool = named("truncate", "truncation", default=False)
    number_type: Literal["float"] = named("embedding_type", "output_dtype", default="float")
    late_chunking: Annotated[None, unimplemented("each text is embedded on its own")] = None

    @classmethod
    def checked(cls, given: Any) -> "EmbeddingFields":
        fields = super().checked(given)
        # One bare list of ids is no chunking client's.
        fields.own_tokens |= isinstance(given["input"], list) and isinstance(given["input"][0], int)
        return fields


def _is_framed(served: Served, ids: Prompt) -> bool:
    """Whether it opens and closes as only this model's tokenizer would have it."""
    if served.tokenizer is None:
        return True  # ids are all that it takes
    frame, n_closing = served.tokenizer.framed([]).ids, len(served.tokenizer.vocabulary.framing.closing)
    is_telling = n_closing > 0 and max(frame) >= _N_PRINTABLE
    return is_telling and [*ids[: len(frame) - n_closing], *ids[-n_closing:]] == frame


@router.post("/v1/embeddings")
@router.post("/api/extra/embeddings")
async def embeddings(request: Request) -> Response:
    fields, work = await admitted(request, EmbeddingFields)
    if not (
        fields.own_tokens
        or all(isinstance(each, str) or _is_framed(work.served, each) for each in fields.input)
    ):
        raise RequestError(400, _FOREIGN_IDS, param="input")
    options = fields.model_dump(include={"pooling", "normalize", "prompt_name", "truncate"})
    vectors, n_tokens = await embed(work, fields.input, fields.dimensions, **options)
    is_text = fields.encoding_format == "base64"
    rows = (base64.b64encode(row.data).decode() if is_text else row.tolist() for row in vectors)
    data = ({"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows))
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), n_tokens)
    return await large_response({"object": "list", "data": data, "model": work.served.name, "usage": usage})
