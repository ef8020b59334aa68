"""A loaded model."""

import os
import reprlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from framework.api.chatting import Chatting
from framework.api.session import Session
from framework.errors import ContextOverflowError, OptionError
from framework.formats.codecs import Floats
from framework.generation import scoring
from framework.generation.batch import Batch
from framework.generation.generation import Generation
from framework.generation.groups import call_group
from framework.generation.overflow import require_fit
from framework.generation.results import Activity, Completion, TokenLogprob
from framework.generation.runner import Prompt, Runner
from framework.loading.info import ModelInfo
from framework.progress import Progress
from framework.validation import parse_options

if TYPE_CHECKING:
    from framework.chat import ChatCompletion, Messages
    from framework.generation.retrieval.embedding import Embedding
    from framework.generation.retrieval.reranking import Reranking


class Model(Chatting):
    """Made by `framework.load`. Any thread may call it; calls that overlap share their forward passes."""

    def __init__(self, info: ModelInfo, runner: Runner) -> None:
        super().__init__(info, runner)
        self.threads = runner.engine.threads
        self.kernels = runner.engine.kernels
        self.devices = runner.engine.devices

    def __repr__(self) -> str:
        return f"<Model {self.info.name} ({self.info.architecture})>"

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the weights and caches now. Calls under way, and any later ones, raise."""
        self.runner.close()

    def check(self) -> None:
        """Raises `EngineError` unless the model can compute. It loads again onto workers that are back."""
        self.runner.check()

    @property
    def activity(self) -> Activity:
        """How many calls are running, and how many wait for a place."""
        return self.runner.driver.activity()

    def tokenize(self, text: str, add_bos: bool | None = None, special: bool = False) -> list[int]:
        """By default with a BOS where the model wants one. Control tokens are parsed only with `special`."""
        return self.tokenizer.encode(text, add_bos, special)

    def detokenize(self, ids: Iterable[int], special: bool = False) -> str:
        # A model often has more rows than its tokenizer has tokens. Those print nothing.
        size = len(self.tokenizer)
        return self.tokenizer.decode([each for each in self.runner.checked_ids(ids) if each < size], special)

    def generate_batch(
        self, prompts: Iterable[Prompt], *, progress: Progress | None = None, **options: Any
    ) -> list[Completion]:
        """What `generate` gives for each prompt, computed together.

        `progress` is called with the share of them that is done, and may return False to cancel.
        """
        special = options.pop("special", False)
        parsed, batch = self.generation_options(**options), Batch(self.runner, "prompts", progress)
        jobs = []
        with call_group():
            for index, ids in enumerate(self._each_prompt_ids(batch, prompts, special)):
                with batch.naming(index, ContextOverflowError):  # any other error is the options' fault
                    jobs.append(job := Generation(self.runner, ids, parsed))
                    self.runner.driver.budget.require_fit(len(job.tokens))
                job.is_interactive = False
            batch.run(jobs, len(jobs))
        return [job.completion for job in jobs if job.completion]

    def chat_batch(self, conversations: Iterable["Messages"], **options: Any) -> list["ChatCompletion"]:
        """What `chat` gives for each conversation, computed together. It also takes `progress`."""
        from framework.chat import chat_batch

        return chat_batch(self, conversations, **options)

    def session(self) -> Session:
        """An empty session. Any number of them share this model's weights."""
        self.runner.require_output()
        return Session(self.info, self.runner)

    def restore_session(self, path: str | os.PathLike[str]) -> Session:
        """The session that `Session.save` wrote."""
        session = self.session()
        session.restore(path)
        return session

    def embed(self, texts: str | Iterable[Prompt], **options: Any) -> Floats:
        """Float32 [n_texts, dimensions], or one vector for a string. The options are `EmbeddingOptions`."""
        vectors = self._embedding(texts, options).run()
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    async def aembed(self, texts: str | Iterable[Prompt], **options: Any) -> Floats:
        """`embed` for a coroutine. Cancelling its task stops the work."""
        import asyncio

        call = await asyncio.to_thread(self._embedding, texts, options)
        vectors = await call.arun()
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    def rerank(self, query: str, documents: Iterable[str], **options: Any) -> Floats:
        """Float32 raw scores in the documents' order; higher is better. The options are `RerankOptions`."""
        return self._reranking(query, documents, options).run()

    async def arerank(self, query: str, documents: Iterable[str], **options: Any) -> Floats:
        """`rerank` for a coroutine. Cancelling its task stops the work."""
        import asyncio

        return await (await asyncio.to_thread(self._reranking, query, documents, options)).arun()

    def _embedding(self, texts: str | Iterable[Prompt], options: dict[str, Any]) -> "Embedding":
        from framework.generation.retrieval.embedding import Embedding, EmbeddingOptions

        return Embedding(self.runner, texts, parse_options(EmbeddingOptions, options))

    def _reranking(self, query: str, documents: Iterable[str], options: dict[str, Any]) -> "Reranking":
        from framework.generation.retrieval.reranking import Reranking, RerankOptions

        return Reranking(self.runner, query, documents, parse_options(RerankOptions, options))

    def score(self, prompt: Prompt, **options: Any) -> Sequence[TokenLogprob]:
        """The log-probability of each token but the first. The options are `alternatives` and `special`."""
        job = self._scoring_job(prompt, options)
        self.runner.driver.run([job] if job.tokens else [])
        return job.scores

    async def ascore(self, prompt: Prompt, **options: Any) -> Sequence[TokenLogprob]:
        """`score` for a coroutine. Cancelling its task stops the work."""
        import asyncio

        job = await asyncio.to_thread(self._scoring_job, prompt, options)
        await self.runner.background.run([job] if job.tokens else [])
        return job.scores

    def _scoring_job(self, prompt: Prompt, options: dict[str, Any]) -> scoring.Likelihood:
        self.runner.require_output()
        parsed = parse_options(scoring.ScoreOptions, options)
        tokens = self.prompt_ids(prompt, parsed.special)
        require_fit(len(tokens), self.context_length)
        return scoring.Likelihood(self.runner, tokens, 1, parsed.alternatives)

    def log_likelihood(self, prompt: Prompt, continuation: Prompt) -> float:
        """The natural logarithm of the probability that `continuation` follows `prompt`."""
        self.runner.require_output()
        tokens = self.prompt_ids(prompt)
        added = scoring.continuation_ids(self.runner, tokens, continuation)
        require_fit(len(tokens) + len(added) - bool(added), self.context_length)
        if not added:
            return 0.0
        [job] = self.runner.driver.run([scoring.Likelihood(self.runner, tokens + added, len(tokens))])
        return job.total

    def perplexity(self, text: Prompt, **options: Any) -> float:
        """Cuts the text into windows of `context_length` tokens, and scores the second half of each.

        `progress` is called with the share that is done, and may return False to cancel.
        """
        self.runner.require_output()
        return scoring.perplexity(self.runner, text, parse_options(scoring.PerplexityOptions, options))

    def _each_prompt_ids(
        self, batch: Batch, prompts: Iterable[Prompt], special: bool = False
    ) -> list[list[int]]:
        self.runner.engine.require_open()
        if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable):
            raise OptionError(f"expected a list of prompts, not {reprlib.repr(prompts)}")
        each = []
        for index, prompt in enumerate(prompts):
            with batch.naming(index):
                each.append(self.prompt_ids(prompt, special))
        return each
