"""The models that are served, and the requests that are using them."""

import asyncio
import reprlib
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from starlette.requests import Request

from framework.api.model import Model
from framework.chat import ChatStream, render
from framework.errors import OptionError
from framework.generation.results import Chunk, Completion
from framework.generation.runner import Prompt
from framework.generation.stream import Stream
from framework.server.metrics import Metrics
from framework.server.responses import RequestError, too_long
from framework.server.settings import Settings

T = TypeVar("T")
AnyStream = Stream | ChatStream
OnChunk = Callable[[int, Chunk], None]  # given the stream's index too

_LONGEST_TURN = 64  # chunks that one stream reads before it lets the loop see to others


class Served:
    """A model under its id. The methods that take text belong in a thread."""

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.model = model
        tokenizer = model.runner.optional_tokenizer
        longest_token = max(map(len, tokenizer.vocabulary.tokens)) if tokenizer else 0
        # More characters cannot fit the context, so there is no need to tokenise them to find out.
        self.longest_text = model.context_length * max(longest_token, 16)
        self.chat_template = tokenizer.vocabulary.chat_template if tokenizer else None
        if tokenizer:
            tokenizer.encode("Hi")  # builds its tables now, and not in the first request

    def require_short(self, n_characters: int) -> None:
        if n_characters > self.longest_text:
            context = self.model.context_length
            raise too_long(
                f"the prompt has {n_characters} characters, but the context holds {context} tokens"
            )

    def raw_prompt(self, prompt: Prompt) -> list[int]:
        """Clients that send raw text apply a chat template themselves, so its control tokens count."""
        self.require_short(len(prompt))
        if isinstance(prompt, str):
            prompt = self.model.tokenize(prompt, special=True) or ""
        return self.model.runner.prompt_ids(prompt)


class Service:
    def __init__(self, models: Mapping[str, Model], settings: Settings) -> None:
        if not models:
            raise OptionError("a server needs at least one model")
        self.models = {name: Served(name, model) for name, model in models.items()}
        self.first = next(iter(self.models.values()))
        self.settings = settings
        self.metrics = Metrics(models)
        self.queue: list[Work] = []
        self.started = self.last_busy = time.time()
        self.latest: Completion | None = None
        self.n_generations = 0
        if settings.template is not None:  # a bad one should show before anyone asks
            render(self.first.model, [{"role": "user", "content": "Hi"}], template=settings.template)

    def find(self, name: str) -> Served:
        if name in self.models or not name or len(self.models) == 1:
            return self.models.get(name, self.first)
        message = f"there is no model {reprlib.repr(name)}; choose one of: {', '.join(self.models)}"
        raise RequestError(404, message, "model_not_found", "model")

    def admit(self, request: Request, served: Served, key: str | None = None) -> "Work":
        """A place in the queue, until the request ends."""
        if len(self.queue) >= self.settings.max_queue:
            message = f"the queue is full, with {len(self.queue)} requests; try again shortly"
            raise RequestError(503, message, "queue_full")
        work = Work(self, served, key)
        self.queue.append(work)
        request.state.resources.callback(self._release, work)
        return work

    def cancel_all(self) -> None:
        for work in self.queue:
            work.cancel()

    def record(self, served: Served, done: Completion) -> None:
        self.metrics.record(served.name, done)
        self.latest = done
        self.n_generations += 1

    def _release(self, work: "Work") -> None:
        work.cancel()
        self.queue.remove(work)
        self.last_busy = time.time()


class Work:
    """What one request has asked of a model."""

    def __init__(self, service: Service, served: Served, key: str | None) -> None:
        self.served = served
        self.key = key  # KoboldAI's `genkey`, which may be empty; None on other routes
        self.streams: list[AnyStream] = []
        self._service = service
        self._cancelled = False
        self._calls: list[asyncio.Future[Any]] = []

    async def open(self, streams: Iterable[AnyStream]) -> None:
        """Runs a lazy iterable in a thread, as tokenising, templates and grammars take time."""

        def collect() -> None:
            for stream in streams:
                self.streams.append(stream)
                if self._cancelled:
                    stream.cancel()

        await asyncio.to_thread(collect)

    async def finish(self, on_chunk: OnChunk | None = None) -> list[Completion]:
        readers = [self._read(index, on_chunk) for index in range(len(self.streams))]
        # When the client leaves, `cancel` ends the streams, and their tokens are still counted.
        return await asyncio.shield(asyncio.gather(*readers))

    async def wait(self, call: Awaitable[T]) -> T:
        """For work other than a stream, which has nothing to show if it is cut short."""
        self._calls.append(task := asyncio.ensure_future(call))
        if self._cancelled:
            task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            raise RequestError(503, "an abort or a shutdown stopped the request", "stopped")
        return task.result()

    def cancel(self) -> None:
        self._cancelled = True
        for stream in self.streams:
            stream.cancel()
        for call in self._calls:
            call.cancel()

    async def _read(self, index: int, on_chunk: OnChunk | None) -> Completion:
        stream, count = self.streams[index], 0
        if on_chunk:
            async for chunk in stream:
                on_chunk(index, chunk)
                if (count := count + 1) % _LONGEST_TURN == 0:
                    await asyncio.sleep(0)
        done = await stream.aresult()
        self._service.record(self.served, done)
        return done


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def finish_reason(reason: str | None) -> str | None:
    """Neither API has a word for a text that an abort or a shutdown cut short."""
    return "length" if reason == "cancelled" else reason
