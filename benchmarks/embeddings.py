"""Embedding speed beside llama.cpp, sentence-transformers and ONNX Runtime, from text to vectors."""

import contextlib
import functools
import importlib
import itertools
import pydoc_data.topics
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

import framework
from framework.native.cpu import available_cores

Embed = Callable[[list[str]], Any]

QUERY = ["How do I catch an exception?"]
ONNX_FILES = {"sentence-transformers/all-MiniLM-L6-v2": "Xenova/all-MiniLM-L6-v2"}
# Ours, the peer, and how many times as fast ours is to be.
TARGETS = [
    ("framework F32", "sentence-transformers F32", 1.5),
    ("framework F32", "llama.cpp F32", 2),
    ("framework F16", "llama.cpp F16", 2),
    ("framework Q8_0", "llama.cpp Q8_0", 2),
    ("framework Q8_0", "ONNX Runtime F32", 2),
]


def passages(tokenizer: framework.Tokenizer, limit: int) -> list[str]:
    """Python's reference manual, in passages of one to four paragraphs that every engine reads whole."""
    paragraphs = " ".join(pydoc_data.topics.topics.values()).split("\n\n")
    rest, sizes = (
        iter(" ".join(each.split()) for each in paragraphs if each.strip()),
        itertools.cycle((1, 2, 1, 4)),
    )
    texts = iter(lambda: " ".join(itertools.islice(rest, next(sizes))), "")
    return [text for text in texts if len(tokenizer.encode(text)) <= limit]


def sentence_transformers(name: str, threads: int) -> Iterator[Embed]:
    importlib.import_module("torch").set_num_threads(threads)
    model = importlib.import_module("sentence_transformers").SentenceTransformer(name, device="cpu")
    for size in 8, 32:
        yield functools.partial(model.encode, batch_size=size, normalize_embeddings=True)


def llama_cpp(path: Path, threads: int) -> Iterator[Embed]:
    library = importlib.import_module("llama_cpp")
    sizes = {"n_ctx": 512, "n_batch": 512, "n_ubatch": 512, "n_threads": threads, "n_threads_batch": threads}
    for flash in False, True:
        model = library.Llama(str(path), embedding=True, flash_attn=flash, verbose=False, **sizes)
        yield functools.partial(model.embed, normalize=True)


def onnx_runtime(name: str, threads: int) -> Iterator[Embed]:
    """As sentence-transformers does it: texts of like length share a batch."""
    hub, library = importlib.import_module("huggingface_hub"), importlib.import_module("onnxruntime")
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    session = library.InferenceSession(hub.hf_hub_download(ONNX_FILES[name], "onnx/model.onnx"), options)
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_pretrained(name)
    tokenizer.no_truncation()
    tokenizer.no_padding()

    def embed(texts: list[str], size: int) -> Any:
        ids = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(ids)), key=lambda index: len(ids[index]))
        vectors: dict[int, Any] = {}
        for some in (order[start : start + size] for start in range(0, len(order), size)):
            tokens = np.array([ids[index] + [0] * (len(ids[some[-1]]) - len(ids[index])) for index in some])
            mask = (tokens != 0).astype(np.int64)
            inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
            sums = np.einsum("btc,bt->bc", session.run(None, inputs)[0], mask.astype(np.float32))
            vectors |= dict(zip(some, sums / np.linalg.norm(sums, axis=1)[:, None], strict=True))
        return [vectors[index] for index in range(len(ids))]

    for size in 4, 32:
        yield functools.partial(embed, size=size)


def ours(path: Path, threads: int) -> Iterator[Embed]:
    yield functools.partial(framework.load(path, threads=threads).embed, normalize=True)


def engines(name: str, folder: Path, threads: int, only: str) -> dict[str, list[Embed]]:
    """Each at several settings, of which the best counts."""
    makers = {"sentence-transformers F32": sentence_transformers(name, threads)}
    if name in ONNX_FILES:
        makers["ONNX Runtime F32"] = onnx_runtime(name, threads)
    for kind in "F32", "F16", "Q8_0":
        path = framework.convert(name, folder / f"{kind}.gguf", type=kind)
        makers |= {f"framework {kind}": ours(path, threads), f"llama.cpp {kind}": llama_cpp(path, threads)}
    found = {}
    for label, maker in makers.items():
        try:
            if any(part in label for part in only.split(",")):
                found[label] = list(maker)
        except (ModuleNotFoundError, ValueError) as error:  # llama.cpp lacks some architectures
            click.echo(f"{label} is left out: {error}", err=True)
    return found


def seconds(embed: Embed, texts: list[str]) -> tuple[float, Any]:
    start = time.perf_counter()
    vectors = embed(texts)
    return time.perf_counter() - start, vectors


def compare(name: str, texts: list[str], threads: int, passes: int, only: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        found = engines(name, Path(folder), threads, only)
        batch, query, vectors = dict.fromkeys(found, np.inf), dict.fromkeys(found, np.inf), {}
        for _ in range(passes):
            for label, settings in found.items():
                for embed in settings:
                    time.sleep(0.05)  # for the last engine's threads to stop spinning
                    query[label] = min(
                        query[label], statistics.median(seconds(embed, QUERY)[0] for _ in range(9))
                    )
                    taken, vectors[label] = seconds(embed, texts)
                    batch[label] = min(batch[label], taken)
    truth = np.array(next(iter(vectors.values())))
    click.echo("| Engine | Texts a second | One query, ms | Least cosine |\n|---|--:|--:|--:|")
    for label in found:
        cosine = (np.array(vectors[label]) * truth).sum(axis=1).min()
        click.echo(
            f"| {label} | {len(texts) / batch[label]:.0f} | {1000 * query[label]:.2f} | {cosine:.5f} |"
        )
    click.echo("\n| Ours | Against | Texts | One query | Target |\n|---|---|--:|--:|--:|")
    for label, peer, target in TARGETS:
        with contextlib.suppress(KeyError):
            ratios = f"{batch[peer] / batch[label]:.2f} | {query[peer] / query[label]:.2f}"
            click.echo(f"| {label} | {peer} | {ratios} | {target} |")


def watch_memory(name: str, texts: list[str], count: int, threads: int) -> None:
    """One call on a generator of texts. Each vector has one dimension, so that only other growth shows."""
    peaks: dict[int, float] = {}

    def note(share: float) -> None:
        peaks[int(4 * share)] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    with framework.load(name, threads=threads, quantize="q8_0") as model:
        model.embed(texts[:100])
        note(-1)
        start = time.perf_counter()
        model.embed(itertools.islice(itertools.cycle(texts), count), dimensions=1, progress=note)
    click.echo(f"{count:,} texts in {time.perf_counter() - start:.0f} s")
    click.echo(f"Peak MiB before, and in each quarter: {', '.join(f'{each:.0f}' for each in peaks.values())}")


@click.command(context_settings={"show_default": True})
@click.option("--model", default=next(iter(ONNX_FILES)), help="A sentence-transformers checkpoint.")
@click.option("--texts", "n_texts", default=256)
@click.option("--longest", default=512, help="The most tokens of a text.")
@click.option("--threads", default=available_cores())
@click.option("--passes", default=3)
@click.option("--only", default="", help="Parts of the engines' names, with commas between them.")
@click.option("--memory", is_flag=True, help="Watch our peak memory instead; try --texts 100000.")
def main(model: str, n_texts: int, longest: int, threads: int, passes: int, only: str, memory: bool) -> None:
    """Print each engine's best figures. Cosines are with the first engine's vectors."""
    info, tokenizer = framework.sniff(model), framework.load_tokenizer(model)
    texts = passages(tokenizer, min(info.embedding.max_tokens or info.context_length, longest))
    if memory:
        return watch_memory(model, texts, n_texts, threads)
    texts = texts[:: max(len(texts) // n_texts, 1)][:n_texts]
    lengths = [len(tokenizer.encode(text)) for text in texts]
    click.echo(
        f"{len(texts)} texts of {min(lengths)} to {max(lengths)} tokens, {np.mean(lengths):.0f} on average\n"
    )
    return compare(model, texts, threads, passes, only)


if __name__ == "__main__":
    main()
