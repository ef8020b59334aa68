"""A score for each document, of how well it answers a query."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs
import numpy as np

from framework import validation as check
from framework.errors import ContextOverflowError, OptionError, UnsupportedError
from framework.generation.retrieval.calls import PoolingCall
from framework.generation.retrieval.pooling import Vector
from framework.generation.retrieval.texts import TextOptions, enough_of, require_list, require_text, too_long
from framework.loading.pooling import Classifier

if TYPE_CHECKING:
    from framework.generation.runner import Runner

_PLACES = re.compile(r"\{(instruction|query|document)\}")
_BOTH = "the query and the document have"


@attrs.frozen(kw_only=True)
class RerankOptions(TextOptions):
    instruction: str | None = attrs.field(default=None, validator=check.instance(str, "text"))


class Reranking(PoolingCall):
    def __init__(
        self, runner: "Runner", query: str, documents: Iterable[str], options: RerankOptions
    ) -> None:
        self._classifier = classifier = _classifier(runner)
        super().__init__(runner, "documents", options, classifier.pooling, classifier.layers)
        require_text(query, "query")
        require_list(documents, "documents")
        self._asked, self._tokenizer = options, runner.tokenizer
        info = runner.embedding
        default = info.prompts.get(info.default_prompt_name or "") or classifier.instruction or ""
        instruction = default if options.instruction is None else options.instruction
        self._instruction, self._query = self._as_read(instruction), self._as_read(query)
        self._is_query_whole = len(self._instruction + self._query) >= len(instruction + query)
        if classifier.template and options.instruction is not None and classifier.instruction is None:
            raise OptionError("this model's template has no place for an instruction")
        self._query_ids = self._tokenizer.encode(self._instruction + self._query, False)
        for index, document in enumerate(documents):
            with self.naming(index):
                require_text(document, "a document")
                (self._add_question if classifier.template else self._add_pair)(document)
        self.results = np.empty(len(self.texts), np.float32)

    def result(self, vector: Vector) -> float:
        """With two labels, the log odds of the relevant one."""
        relevant = self._classifier.relevant
        return float(vector[0] if len(vector) == 1 else vector[relevant] - vector[1 - relevant])

    def _as_read(self, text: str) -> str:
        start = enough_of(text, self._tokenizer, self.runner.context_length)
        return start.lower() if self.runner.embedding.lower_case else start

    def _overflow(self, length: int, is_document_whole: bool) -> ContextOverflowError:
        return too_long(self.runner, _BOTH, length, self._is_query_whole and is_document_whole)

    def _add_pair(self, document: str) -> None:
        read = self._as_read(document)
        first, second = self._query_ids, self._tokenizer.encode(read, False)
        second = second[: self._asked.most_tokens(len(second))]
        framed = self._tokenizer.framed(first, second)
        if (excess := len(framed.ids) - self.runner.context_length) > 0:
            if not self._asked.truncate or (room := len(first) + len(second) - excess) < 2:
                raise self._overflow(len(framed.ids), len(read) >= len(document))
            # The longer one gives way, until they are level.
            half = room // 2 + (room % 2 and len(first) > len(second))
            n_first = min(len(first), max(half, room - len(second)))
            framed = self._tokenizer.framed(first[:n_first], second[: room - n_first])
        self.add(framed.ids or self.runner.prompt_ids(""), framed.segments or [0])

    def _add_question(self, document: str) -> None:
        template, read = self._classifier.template or "", self._as_read(document)
        ids = self._filled(template, read, None)
        if self._asked.truncate:
            n_others = len(self._filled(template, "", None))
            if (room := self._asked.most_tokens(self.runner.context_length - n_others)) < 1:
                raise ContextOverflowError(
                    f"the query alone fills the context of {self.runner.context_length} tokens"
                )
            if len(ids) > n_others + room:
                ending = self._filled(template.rpartition("{document}")[2], "", False)
                ids = ids[: n_others + room - len(ending)] + ending
        elif len(ids) > self.runner.context_length:
            raise self._overflow(len(ids), len(read) >= len(document))
        self.add(ids, [0] * len(ids))

    def _filled(self, template: str, document: str, add_bos: bool | None) -> list[int]:
        """Only the template's own text may spell control tokens."""
        values = {"instruction": self._instruction, "query": self._query, "document": document}
        text, plain = "", []
        for index, part in enumerate(_PLACES.split(template)):
            if index % 2:
                plain.append((len(text), len(text) + len(values[part])))
            text += values[part] if index % 2 else part
        return self._tokenizer.encode(text, add_bos, True, plain)


def _classifier(runner: "Runner") -> Classifier:
    runner.engine.require_open()
    if runner.embedding.refusal:
        raise UnsupportedError(runner.embedding.refusal)
    if runner.classifier is None:
        raise UnsupportedError(
            "this model is not a reranker; load a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2"
        )
    if (count := runner.classifier.n_labels) > 2:
        raise UnsupportedError(
            f"this model sorts texts into {count} classes, so it has no one score to rank by"
        )
    return runner.classifier
