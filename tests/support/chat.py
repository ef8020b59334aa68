"""Messages and tools for the chat tests, and ways to put words in a model's mouth."""

import os
import re
from pathlib import Path

import pytest

import framework
from support.corpus import MODERN
from support.scripted import write_controls

_FOLDER = Path(os.environ.get("FRAMEWORK_TEST_TEMPLATES", MODERN / "templates"))
_NONE = pytest.param(_FOLDER, marks=pytest.mark.skip(reason=f"there are no templates in {_FOLDER}"))
each_template = pytest.mark.parametrize(
    "path", sorted(_FOLDER.glob("*.jinja")) or [_NONE], ids=lambda path: path.stem
)

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city, in °C <now>",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "maxLength": 20}, "days": {"enum": [1, 2, 3]}},
            "required": ["city"],
        },
    },
}


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(name, arguments, id="abcdefghi"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": []}
    return {"type": "function", "function": {"name": name, "description": "A tool", "parameters": parameters}}


def tags_in(text):
    """What a model's vocabulary may have as control tokens: its tags, except those named after arguments."""
    tags = re.findall(r"\]<\]minimax\[>\[|<[^<>\s=]+>|\[/?[A-Z_]+\]", text)
    return [
        tag
        for tag in dict.fromkeys(tags)
        if not re.fullmatch("</?(body|size|item|rooms|level|is_loud|code|state)>", tag)
    ]


def byte_tokenizer(folder, controls=()):
    folder.mkdir(exist_ok=True)
    write_controls(folder, controls)
    return framework.load_tokenizer(folder)


def read(prompt, tokenizer, reply, chance=None, longest=1):
    """The reasoning, text and calls in a reply that comes in random chunks, or else in as few as it can."""
    reader, decoder = prompt.reader(), tokenizer.decoder()
    texts, reasonings, deltas, unsent = [], [], [], ""

    def push(*given, **more):
        text, reasoning, pieces = reader.push(*given, **more)
        texts.append(text), reasonings.append(reasoning), deltas.extend(pieces)

    for token in tokenizer.encode(reply, add_bos=False, special=True) if isinstance(reply, str) else reply:
        unsent += decoder.push(token)
        if not tokenizer.piece(token) or (chance and chance.randrange(longest) == 0):
            push(unsent, [token])
            unsent = ""
    push(unsent, is_last=True)
    for whole in reader.calls:
        [first] = [each for each in deltas if each.id == whole.id]
        streamed = "".join(each.arguments for each in deltas if each.index == first.index)
        assert (first.name, streamed) == (whole.name, whole.to_dict()["function"]["arguments"])
    return "".join(reasonings), "".join(texts), [(each.name, each.arguments) for each in reader.calls]


def dictating(model, reply):
    """A sampler that makes the model write `reply`, and end."""
    ids = iter([*model.tokenize(reply, add_bos=False, special=True), model.tokenizer.eos_id])

    def sampler(logits, _):
        logits[:] = float("-inf")
        logits[next(ids)] = 0

    return sampler
