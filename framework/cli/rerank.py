import json
from pathlib import Path
from typing import Any

import click

from framework.cli import options
from framework.cli.terminal import progress_bar, write
from framework.cli.texts import has_pipe, read_text


@click.command("rerank", cls=options.Sectioned)
@options.model_argument
@click.argument("texts", nargs=-1, metavar="QUERY [DOCUMENT]...")
@options.option("-f", "--file", type=Path, help="Read a document from each line.  [default: a pipe]")
@options.option("-n", "--top", type=click.IntRange(1), metavar="N", help="Print only the best N.")
@options.option("--instruction", metavar="TEXT", help="What to judge by.  [default: the model's own]")
@options.option("--truncate", is_flag=True, help="Cut what does not fit the context, in place of an error.")
@options.load_options
def command(texts: tuple[str, ...], top: int | None, file: Path | None, **given: Any) -> None:
    """Print the documents that best answer a query first, each as a JSON object on a line."""
    from framework.generation.retrieval.reranking import RerankOptions

    location, texts = options.model_and_texts(given, texts)
    if not texts:
        raise click.UsageError("give a QUERY after the model")
    query, *documents = texts
    if file or not documents:
        if not (file or has_pipe()):
            raise click.UsageError("give the documents after the query, with -f FILE or through a pipe")
        documents += filter(str.strip, read_text(file).split("\n"))
    with options.load_model(location, given) as model, progress_bar("Reranking") as progress:
        scores = model.rerank(query, documents, progress=progress, **options.pick(RerankOptions, given))
    for index in (-scores).argsort(kind="stable")[:top].tolist():
        score = float(f"{scores[index]:.9g}")
        write(json.dumps({"index": index, "score": score, "document": documents[index]}) + "\n")
