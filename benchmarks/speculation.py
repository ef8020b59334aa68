"""Speculation against our own plain speed, on real weights: `python -m benchmarks.speculation MODEL`."""

import argparse
import json
import statistics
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
_PLAIN_TOKENS = 16  # enough to time, since plain tokens all cost the same


def measure(model: framework.Model, task: str, max_tokens: int) -> str:
    """Each reply is timed between two plain turns, so that both meet the same speed of memory."""
    speed = model.generate(
        "Hi", max_tokens=_PLAIN_TOKENS, ignore_eos=True, draft=None
    ).timings.tokens_per_second
    gains, plain_seconds, seconds, drafted, accepted = [], 0.0, 0.0, 0, 0
    for seed, (question, options) in enumerate(TASKS[task]):
        messages, before = [{"role": "user", "content": question}], speed
        timings = model.chat(messages, max_tokens=max_tokens, seed=seed, **options).timings
        speed = model.chat(
            messages, max_tokens=_PLAIN_TOKENS, seed=seed, draft=None, **options
        ).timings.tokens_per_second
        plain = timings.generated_tokens / statistics.mean((before, speed))
        gains.append(plain / timings.generation_seconds)
        plain_seconds, seconds = plain_seconds + plain, seconds + timings.generation_seconds
        drafted, accepted = drafted + timings.drafted_tokens, accepted + timings.accepted_tokens
    return (
        f"{task:<8} {plain_seconds / seconds:.2f}x of {speed:.1f} tokens/s "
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
    with framework.load(arguments.model, threads=arguments.threads, draft=arguments.draft) as model:
        for task in arguments.only:
            print(measure(model, task, arguments.tokens), flush=True)


if __name__ == "__main__":
    main()
