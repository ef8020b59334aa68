"""One engine with one model loaded, in a process of its own. It takes a turn whenever it is asked to.

The argument is a JSON job. Each line of stdin is a JSON turn, which a line of figures on stdout answers.
The peer's interpreter runs this file too, so it imports nothing from the package around it.
"""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

TEXT_PROMPT = "The capital of France is"

Figure = Literal["prompt", "generation", "load", "start"]


class Job(TypedDict):
    engine: str
    path: str
    threads: int
    kernels: str | None
    repack: bool
    context_length: int
    sequences: int
    launched: float


class Turn(TypedDict):
    figure: Figure
    flash_attention: bool
    tokens: int
    """Of the prompt, or forward passes."""
    continues: bool
    """Whether it adds to the text of the turns before it."""


class Engine(Protocol):
    module: str

    def __init__(self, job: Job) -> None: ...

    @staticmethod
    def answer(job: Job, turn: Turn) -> float:
        """Loads the model as a user would, and returns the time of day at the text prompt's first token."""

    def run(self, turn: Turn, prompt: list[int], steps: int) -> tuple[float, float]:
        """Seconds for the prompt, and for that many forward passes after it."""

    def run_batch(self, turn: Turn, firsts: list[int], steps: int) -> None:
        """That many forward passes of one sequence for each first token."""

    def sizes(self) -> dict[str, float]: ...


class Framework:
    """With no speculation, since the text of random weights repeats."""

    module = "framework"

    def __init__(self, job: Job) -> None:
        self.model = importlib.import_module(self.module).load(
            job["path"],
            threads=job["threads"],
            kernels=job["kernels"],
            context_length=job["context_length"],
            draft=None,
        )
        self.session = self.model.session()
        self.options = {"temperature": 0, "ignore_eos": True, "draft": None}
        self.cache = self.length = 0

    @staticmethod
    def answer(job: Job, turn: Turn) -> float:
        load = importlib.import_module("framework").load
        model = load(job["path"], threads=job["threads"], kernels=job["kernels"])
        model.generate(TEXT_PROMPT, max_tokens=1, temperature=0)
        return time.time()

    def run(self, turn: Turn, prompt: list[int], steps: int) -> tuple[float, float]:
        source = self.model
        if turn["continues"]:
            source, prompt = self.session, self.session.tokens + prompt
        start = time.perf_counter()
        times = [time.perf_counter() for _ in source.stream(prompt, max_tokens=steps + 1, **self.options)]
        self._note(len(prompt) + steps // 2)
        if len(times) <= steps:
            raise RuntimeError(f"asked for {steps + 1} tokens, but the stream had {len(times)} chunks")
        return times[0] - start, times[-1] - times[0]

    def run_batch(self, turn: Turn, firsts: list[int], steps: int) -> None:
        done = self.model.generate_batch([[token] for token in firsts], max_tokens=steps, **self.options)
        self._note(steps // 2)
        if [len(each.tokens) for each in done] != [steps] * len(firsts):
            raise RuntimeError(f"a sequence of the batch did not get its {steps} tokens")

    def sizes(self) -> dict[str, float]:
        return {"cache": self.cache, "context": self.model.runner.engine.footprint.of(self.length)}

    def _note(self, length: int) -> None:
        self.length, self.cache = length, max(self.cache, self.model.runner.engine.bytes_in_use())


class LlamaCpp:
    """Bare `llama_decode`, with no sampling and no text."""

    module = "llama_cpp"

    def __init__(self, job: Job) -> None:
        api = self.api = importlib.import_module(self.module)
        api.llama_backend_init()
        options = api.llama_model_default_params()
        options.n_gpu_layers = 0
        options.use_extra_bufts = job["repack"]
        self.job, self.model = job, api.llama_model_load_from_file(job["path"].encode(), options)
        self.contexts: dict[bool, Any] = {}  # with flash attention, and without
        self.batch = api.llama_batch_init(api.llama_context_default_params().n_batch, 0, 1)

    @staticmethod
    def answer(job: Job, turn: Turn) -> float:
        model = importlib.import_module("llama_cpp").Llama(
            job["path"],
            n_threads=job["threads"],
            n_threads_batch=job["threads"],
            flash_attn=turn["flash_attention"],
            verbose=False,
        )
        model(TEXT_PROMPT, max_tokens=1, temperature=0)
        return time.time()

    def run(self, turn: Turn, prompt: list[int], steps: int) -> tuple[float, float]:
        context = self._context(turn)
        length = self.api.llama_memory_seq_pos_max(self.api.llama_get_memory(context), 0) + 1
        start = time.perf_counter()
        self._decode(context, [prompt], length)
        first = time.perf_counter()
        for step, token in enumerate(some_tokens(steps, 0)):
            self._decode(context, [[token]], length + len(prompt) + step)
        return first - start, time.perf_counter() - first

    def run_batch(self, turn: Turn, firsts: list[int], steps: int) -> None:
        context = self._context(turn)
        for step in range(steps):
            self._decode(context, [[token + step] for token in firsts], step)

    def sizes(self) -> dict[str, float]:
        return {}

    def _context(self, turn: Turn) -> Any:
        api, job, flash_attention = self.api, self.job, turn["flash_attention"]
        if flash_attention not in self.contexts:
            options = api.llama_context_default_params()
            options.n_ctx = job["context_length"] * job["sequences"]
            options.n_seq_max = job["sequences"]
            options.n_threads = options.n_threads_batch = job["threads"]
            options.flash_attn_type = int(flash_attention)
            options.swa_full = False  # as its own programs have it
            self.contexts[flash_attention] = self.model and api.llama_init_from_model(self.model, options)
        if not (context := self.contexts[flash_attention]):
            raise RuntimeError(f"llama.cpp cannot load {job['path']}")
        if not turn["continues"]:
            api.llama_memory_clear(api.llama_get_memory(context), False)
        return context

    def _decode(self, context: Any, sequences: list[list[int]], position: int) -> None:
        batch, slot = self.batch, 0
        for sequence, tokens in enumerate(sequences):
            for offset, token in enumerate(tokens):
                batch.token[slot], batch.pos[slot] = token, position + offset
                batch.n_seq_id[slot], batch.seq_id[slot][0] = 1, sequence
                batch.logits[slot] = offset == len(tokens) - 1
                slot += 1
        batch.n_tokens = slot
        if status := self.api.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        self.api.llama_synchronize(context)


def some_tokens(count: int, seed: int) -> list[int]:
    """Ordinary ids of any vocabulary. Each seed has other ones, so no cached prefix serves twice."""
    return [1000 + (seed + 7919 * index) % 30000 for index in range(count)]


def peak_memory() -> float:
    # On Linux getrusage would count the parent's peak too.
    if sys.platform == "linux":
        return 1024 * float(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def seconds_for(engine: Engine, job: Job, turn: Turn, seed: int) -> float:
    if turn["figure"] == "prompt":
        return engine.run(turn, some_tokens(turn["tokens"], seed), 0)[0]
    if job["sequences"] == 1:
        return engine.run(turn, some_tokens(1, seed), turn["tokens"])[1]
    start = time.perf_counter()
    engine.run_batch(turn, some_tokens(job["sequences"], seed), turn["tokens"])
    return time.perf_counter() - start


def serve(job: Job) -> None:
    def reply(figures: dict[str, float]) -> None:
        print(json.dumps(figures), flush=True)

    engine_type: type[Engine] = Framework if job["engine"] == "framework" else LlamaCpp
    turn: Turn = json.loads(sys.stdin.readline())
    if turn["figure"] == "start":
        return reply({"seconds": engine_type.answer(job, turn) - job["launched"]})

    importlib.import_module("numpy")
    library = importlib.import_module(engine_type.module)
    # Ours imports these on first use, where the peer imports everything at once.
    for name in "load", "Model":
        getattr(library, name, None)
    interpreter = peak_memory()
    start = time.perf_counter()
    engine = engine_type(job)
    if turn["figure"] == "load":
        engine.run(turn, some_tokens(turn["tokens"], 0), 0)
        return reply({"seconds": time.perf_counter() - start})

    warm: set[bool] = set()
    for seed in range(1, sys.maxsize):
        if turn["flash_attention"] not in warm:
            warm.add(turn["flash_attention"])
            engine.run({**turn, "continues": False}, some_tokens(16, 0), 1)
        seconds = seconds_for(engine, job, turn, seed)
        reply({"seconds": seconds, "memory": peak_memory(), "interpreter": interpreter, **engine.sizes()})
        if not (line := sys.stdin.readline()):
            return None
        turn = json.loads(line)
    return None


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
