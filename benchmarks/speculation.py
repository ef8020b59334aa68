"""Speculation against our own plain speed, on real weights: `python -m benchmarks.speculation MODEL`."""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import framework

_SCANNER = "".join(Path(json.__file__).with_name("scanner.py").read_text().splitlines(True)[14:45])
_LETTER = (
    "Dear Ms. Okafor,\n\nThank you for your letter of the third of March. We was very sorry to hear that the "
    "parcel arrived late, and that two of the plates had broke on the way. Our warehouse have now sent a new "
    "set, which should reach you by Friday. You dont need to return the damaged plates. If anything else is "
    "amiss, please write to me directly, and I will see to it myself.\n\nYours sincerely,\nThe shop"
)
_ORDER = {
    "type": "object",
    "properties": {
        "customer_name": {"type": "string", "maxLength": 30},
        "delivery_city": {"type": "string", "maxLength": 30},
        "number_of_items": {"type": "integer"},
        "is_express_delivery": {"type": "boolean"},
    },
    "required": ["customer_name", "delivery_city", "number_of_items", "is_express_delivery"],
    "additionalProperties": False,
}
TASKS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "chat": [
        (question, {})
        for question in (
            "Why is the sky blue?",
            "Give me some tips for a job interview.",
            "How do I cook rice without a rice cooker?",
            "Explain what a hash table is, and when to use one.",
            "What caused the fall of the Roman Empire?",
            "Write a short story about a lighthouse keeper.",
            "I have three days in Lisbon. What should I see?",
            "What is the difference between a virus and a bacterium?",
        )
    ],
    "editing": [
        (
            f"Rename `context` to `decoder` in this code, and give it back whole:\n```python\n{_SCANNER}```",
            {},
        ),
        (f"Correct the grammar of this letter, and give it back whole:\n\n{_LETTER}", {}),
    ],
    "schema": [
        (f"{order} Give the order as JSON.", {"json_schema": _ORDER})
        for order in (
            "Ana in Porto wants three mugs, quickly.",
            "Send twelve pens to Tom Lee in Leeds, no hurry.",
        )
    ],
}
_TURN = 6  # chunks


def seconds_in_turns(*streams: Iterator[object]) -> list[float]:
    """What each takes after its first chunk. They alternate, so that all meet the same speed of memory."""
    seconds = dict.fromkeys(streams, 0.0)
    running = [stream for stream in streams if next(stream, None)]
    while running:
        for stream in list(running):
            start = time.perf_counter()
            if len(list(itertools.islice(stream, _TURN))) < _TURN:
                running.remove(stream)
            seconds[stream] += time.perf_counter() - start
    return list(seconds.values())


def measure(guessing: framework.Model, plain: framework.Model, task: str, max_tokens: int) -> str:
    """Both write the same replies."""
    times, n_tokens, drafted, accepted = [], 0, 0, 0
    for seed, (question, options) in enumerate(TASKS[task]):
        messages = [{"role": "user", "content": question}]
        streams = [
            model.stream_chat(messages, max_tokens=max_tokens, seed=seed, **options)
            for model in (guessing, plain)
        ]
        times.append(seconds_in_turns(*streams))
        done, expected = (stream.result() for stream in streams)
        if done.tokens != expected.tokens:
            raise RuntimeError(f"guessing changed the reply to {question!r}")
        n_tokens += done.timings.generated_tokens
        drafted, accepted = drafted + done.timings.drafted_tokens, accepted + done.timings.accepted_tokens
    gains = [without / own for own, without in times]
    seconds, plain_seconds = map(sum, zip(*times, strict=True))
    return (
        f"{task:<8} {plain_seconds / seconds:.2f}x of {n_tokens / plain_seconds:.1f} tokens/s "
        f"(median {statistics.median(gains):.2f}, {min(gains):.2f} to {max(gains):.2f}); "
        f"{accepted} of {drafted} guesses right"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a chat model with real weights")
    parser.add_argument(
        "--draft", default="auto", help="auto, lookup, or a smaller model with the same vocabulary"
    )
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tokens", type=int, default=96, help="of each reply")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    guessing, plain = (
        framework.load(arguments.model, threads=arguments.threads, draft=draft)
        for draft in (arguments.draft, None)
    )
    for task in arguments.only:
        print(measure(guessing, plain, task, arguments.tokens), flush=True)


if __name__ == "__main__":
    main()
