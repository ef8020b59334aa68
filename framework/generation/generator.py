"""The calls that continue or score one text."""

from typing import TYPE_CHECKING, Any

from framework.errors import OptionError
from framework.formats.codecs import Floats
from framework.generation.defaults import with_defaults
from framework.generation.generation import Generation
from framework.generation.jobs import Job
from framework.generation.options import GenerationOptions
from framework.generation.overflow import require_fit
from framework.generation.results import Completion
from framework.generation.runner import Prompt, Runner
from framework.generation.scoring import Logits
from framework.generation.stream import AsyncStream, Stream
from framework.loading.info import ModelInfo

if TYPE_CHECKING:
    from framework.text.tokenizer import Tokenizer


class Generator:
    def __init__(self, info: ModelInfo, runner: Runner) -> None:
        self.info = info
        self.runner = runner
        self.context_length = runner.context_length

    @property
    def tokenizer(self) -> "Tokenizer":
        return self.runner.tokenizer

    @property
    def has_tokenizer(self) -> bool:
        """Without one, it takes and gives only token ids."""
        return self.runner.optional_tokenizer is not None

    def generation_options(self, **options: Any) -> GenerationOptions:
        """What a call with these options would use: they, then the model's own defaults, then ours."""
        self.runner.require_output()
        return with_defaults(options, self.info.generation_defaults)

    def prompt_ids(self, prompt: Prompt, special: bool = False) -> list[int]:
        """The ids that a call reads for a prompt: at least one. Control tokens count with `special`."""
        if not isinstance(special, bool):
            raise OptionError(f"special must be True or False, not {special!r}")
        if special and isinstance(prompt, str):
            prompt = self.tokenizer.encode(prompt, special=True) or ""
        return self.runner.prompt_ids(prompt)

    def logits(self, prompt: Prompt, all_positions: bool = False) -> Floats:
        """The scores of every token that could come next: float32 [n_vocab], or [n_tokens, n_vocab]."""
        self.runner.require_output()
        if not isinstance(all_positions, bool):
            raise OptionError(f"all_positions must be True or False, not {all_positions!r}")
        tokens = self.prompt_ids(prompt)
        require_fit(len(tokens), self.context_length)
        job = Logits(tokens, 0 if all_positions else len(tokens) - 1, self.runner.engine.n_vocab)
        self._adopt(job, tokens)
        self.runner.driver.run([job])
        return job.rows if all_positions else job.rows.reshape(-1)

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continues text or token ids. The options are `special` and the fields of `GenerationOptions`."""
        [job] = self.runner.driver.run([self._generation(prompt, options)])
        assert job.completion
        return job.completion

    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """`generate`, a chunk at a time."""
        return Stream(self.runner, self._generation(prompt, options))

    async def agenerate(self, prompt: Prompt, **options: Any) -> Completion:
        """`generate` for a coroutine. Cancelling its task stops the work."""
        return await self.astream(prompt, **options).result()

    def astream(self, prompt: Prompt, **options: Any) -> AsyncStream:
        """`stream` for `async for`. A bad argument raises when it is first read."""
        return AsyncStream(lambda: self.stream(prompt, **options))

    def _generation(self, prompt: Prompt, options: dict[str, Any]) -> Generation:
        special = options.pop("special", False)
        parsed = self.generation_options(**options)
        job = Generation(self.runner, self.prompt_ids(prompt, special), parsed)
        self._adopt(job, job.history)
        return job

    def _adopt(self, job: Job, tokens: list[int]) -> None:
        """Sees each job before it starts. `tokens` is its whole text, and grows as it writes."""
