"""Times one engine on one job, in a process of its own: a JSON job as the argument, JSON figures on stdout.

The peer's interpreter runs this file too, so it imports nothing from the package around it.
"""

import importlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, Protocol, TypedDict

TEXT_PROMPT = "The capital of France is"
GENERATION_REPEATS = 2


class Work(TypedDict):
    kind: Literal["speed", "batch", "load", "start"]
    prompt: int
    depth: int
    """Tokens in the context when generation starts."""
    generate: int
    sequences: int


class Job(TypedDict):
    engine: str
    path: str
    threads: int
    flash_attention: bool
    repack: bool
    work: Work
    launched: float


def tokens_held(work: Work) -> int:
    """The most tokens that one sequence ever has."""
    return max(work["prompt"], work["depth"] + work["generate"] + 1)


class Engine(Protocol):
    module: str

    def __init__(self, job: Job) -> None: ...

    @staticmethod
    def answer(job: Job) -> float:
        """Loads the model as a user would, and returns the time of day at the text prompt's first token."""

    def run(self, prompt: list[int], steps: int) -> tuple[float, float]:
        """Seconds for the prompt, and for that many forward passes after it."""

    def run_batch(self, firsts: list[int], steps: int) -> None:
        """That many forward passes of one sequence for each first token."""


class Framework:
    module = "framework"
    cache = 0

    def __init__(self, job: Job) -> None:
        load = importlib.import_module(self.module).load
        self.model = load(job["path"], threads=job["threads"], context_length=tokens_held(job["work"]) + 1)

    @staticmethod
    def answer(job: Job) -> float:
        model = importlib.import_module("framework").load(job["path"], threads=job["threads"])
        model.generate(TEXT_PROMPT, max_tokens=1, temperature=0)
        return time.time()

    def run(self, prompt: list[int], steps: int) -> tuple[float, float]:
        start = time.perf_counter()
        stream = self.model.stream(prompt, max_tokens=steps + 1, temperature=0, ignore_eos=True)
        times = [time.perf_counter() for _ in stream]
        self.cache = max(self.cache, self.model.runner.engine.bytes_in_use())
        if len(times) <= steps:
            raise RuntimeError(f"asked for {steps + 1} tokens, but the stream had {len(times)} chunks")
        return times[0] - start, times[-1] - times[0]

    def run_batch(self, firsts: list[int], steps: int) -> None:
        prompts = [[token] for token in firsts]
        done = self.model.generate_batch(prompts, max_tokens=steps, temperature=0, ignore_eos=True)
        self.cache = max(self.cache, self.model.runner.engine.bytes_in_use())
        if [len(each.tokens) for each in done] != [steps] * len(firsts):
            raise RuntimeError(f"a sequence of the batch did not get its {steps} tokens")


class LlamaCpp:
    """Bare `llama_decode`, with no sampling and no text."""

    module = "llama_cpp"

    def __init__(self, job: Job) -> None:
        api = self.api = importlib.import_module(self.module)
        work = job["work"]
        api.llama_backend_init()
        options = api.llama_model_default_params()
        options.n_gpu_layers = 0
        options.use_extra_bufts = job["repack"]
        model = api.llama_model_load_from_file(job["path"].encode(), options)
        options = api.llama_context_default_params()
        options.n_ctx = tokens_held(work) * work["sequences"]
        options.n_batch = max(options.n_batch, work["prompt"])
        options.n_seq_max = work["sequences"]
        options.n_threads = options.n_threads_batch = job["threads"]
        options.flash_attn_type = int(job["flash_attention"])
        self.context = model and api.llama_init_from_model(model, options)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot load {job['path']}")
        self.batch = api.llama_batch_init(options.n_batch, 0, 1)

    @staticmethod
    def answer(job: Job) -> float:
        model = importlib.import_module("llama_cpp").Llama(
            job["path"],
            n_threads=job["threads"],
            n_threads_batch=job["threads"],
            flash_attn=job["flash_attention"],
            verbose=False,
        )
        model(TEXT_PROMPT, max_tokens=1, temperature=0)
        return time.time()

    def run(self, prompt: list[int], steps: int) -> tuple[float, float]:
        self._forget()
        start = time.perf_counter()
        self._decode([prompt], 0)
        first = time.perf_counter()
        for step, token in enumerate(some_tokens(steps, 0)):
            self._decode([[token]], len(prompt) + step)
        return first - start, time.perf_counter() - first

    def run_batch(self, firsts: list[int], steps: int) -> None:
        self._forget()
        for step in range(steps):
            self._decode([[token + step] for token in firsts], step)

    def _forget(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)

    def _decode(self, sequences: list[list[int]], position: int) -> None:
        batch, slot = self.batch, 0
        for sequence, tokens in enumerate(sequences):
            for offset, token in enumerate(tokens):
                batch.token[slot], batch.pos[slot] = token, position + offset
                batch.n_seq_id[slot], batch.seq_id[slot][0] = 1, sequence
                batch.logits[slot] = offset == len(tokens) - 1
                slot += 1
        batch.n_tokens = slot
        if status := self.api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        self.api.llama_synchronize(self.context)


def some_tokens(count: int, seed: int) -> list[int]:
    """Ordinary ids of any vocabulary. Each seed has other ones, so no cached prefix serves twice."""
    return [1000 + (seed + 7919 * index) % 30000 for index in range(count)]


def peak_memory() -> float:
    # On Linux getrusage would count the parent's peak too.
    if sys.platform == "linux":
        return 1024 * float(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def time_speed(engine: Engine, work: Work) -> dict[str, float]:
    steps = work["generate"]
    engine.run(some_tokens(16, 0), 1)
    if work["depth"] == work["prompt"]:
        prompt, generation = engine.run(some_tokens(work["prompt"], 1), steps)
    else:
        prompt, _ = engine.run(some_tokens(work["prompt"], 1), 0)
        contexts = (some_tokens(work["depth"], 2 + repeat) for repeat in range(GENERATION_REPEATS))
        generation = min(engine.run(context, steps)[1] for context in contexts)
    return {"prompt": work["prompt"] / prompt, "generation": steps / generation}


def time_batch(engine: Engine, work: Work) -> dict[str, float]:
    seconds = []
    for repeat in range(GENERATION_REPEATS):
        start = time.perf_counter()
        engine.run_batch(some_tokens(work["sequences"], repeat), work["generate"])
        seconds.append(time.perf_counter() - start)
    return {"generation": work["sequences"] * work["generate"] / min(seconds)}


def read_speed(threads: int) -> float:
    """Bytes per second when the threads do nothing but read: what generation cannot exceed."""
    numpy = importlib.import_module("numpy")
    parts = [numpy.ones(2**29 // 4 // threads, "i4") for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(12):
            start = time.perf_counter()
            list(pool.map(numpy.max, parts))
            seconds.append(time.perf_counter() - start)
    return 2**29 / min(seconds)


def measure(job: Job) -> dict[str, float]:
    engine_type: type[Engine] = Framework if job["engine"] == "framework" else LlamaCpp
    work = job["work"]
    if work["kind"] == "start":
        return {"start": engine_type.answer(job) - job["launched"]}

    importlib.import_module("numpy")
    library = importlib.import_module(engine_type.module)
    for name in (
        "load",
        "Model",
    ):  # Ours imports these on first use, where the peer imports everything at once.
        getattr(library, name, None)
    interpreter = peak_memory()
    start = time.perf_counter()
    engine = engine_type(job)
    if work["kind"] == "load":
        engine.run(some_tokens(work["prompt"], 0), 0)
        return {"load": time.perf_counter() - start}
    figures = time_batch(engine, work) if work["kind"] == "batch" else time_speed(engine, work)
    figures |= {"memory": peak_memory(), "interpreter": interpreter}
    if isinstance(engine, Framework):
        figures |= {"cache": engine.cache, "ceiling": read_speed(job["threads"])}
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(json.loads(sys.argv[1]))))
