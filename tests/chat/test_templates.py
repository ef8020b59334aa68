"""Real templates: what one writes for an assistant's turn is read back, and real histories render.

The turns are rendered by plain Jinja, so the truth owes nothing to what we learn from a template.
"""

import itertools
import json
import random
import re

import jinja2
import pytest
from support.chat import assistant, byte_tokenizer, call, each_template, read, system, tags_in, tool, user

from framework.chat import render

pytestmark = each_template

STRING = {"type": "string", "description": "Text"}
TYPES = {"flag": "boolean", "count": "integer", "ratio": "number"}
PROPERTIES = {
    "body": STRING,
    "postcode": STRING,
    **{key: {"type": kind, "description": "A value"} for key, kind in TYPES.items()},
    "tags": {"type": "array", "items": STRING, "description": "Words"},
    "place": {
        "type": "object",
        "properties": {"town": STRING},
        "additionalProperties": STRING,
        "description": "Where",
    },
}
TOOLS = [tool(name, **PROPERTIES) for name in ("send", "send_all", "look-up")]
WORDS = [
    "a",
    "Köln",
    "日本",
    "1 < 2",
    "<b>",
    '"so"',
    "it's",
    "x\ny",
    "{z}",
    "[0]",
    "a, b",
    "\\d",
    "😀",
    "f(x)",
]
ON = {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}
QUESTION = "Which way?"
TURN_END = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|eot|return|call|calls|flush|end_of_text|END_OF_TURN_TOKEN|endoftext|role_end)\|>"
    r"|<end_of_turn>|<turn\|>|<\|tool_response>|<.end.of.sentence.>|</s>|<seed:eos>|\[e~\[|<SPECIAL_12>"
)


def reference(source):
    def refuse(message):
        raise ValueError(message)

    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, ensure_ascii=False, **more: json.dumps(
        value, ensure_ascii=ensure_ascii, default=list, **more
    )
    template = environment.from_string(re.sub(r"(end)?generation(?= *-?%\})", r"\1with", source))
    fixed = {"bos_token": "", "eos_token": "</s>", "functions": "", "datetime": "", "tools": TOOLS, **ON}

    def after_question(*messages, opened=False):
        try:
            text = template.render(
                messages=[user(QUESTION), *messages],
                add_generation_prompt=opened,
                raise_exception=refuse,
                strftime_now=str,
                **fixed,
            )
        except (ValueError, TypeError, jinja2.TemplateError):
            return ""
        return text.rpartition(QUESTION)[2]

    return after_question


def phrase(chance):
    return " ".join(chance.choices(WORDS, k=chance.randint(1, 4)))


def arguments(chance):
    values = {
        "body": phrase(chance),
        "count": chance.randint(-5, 500),
        "flag": chance.random() < 0.5,
        "place": {"town": phrase(chance)},
        "postcode": chance.choice(["01234", "90210", "true", "1e3"]),
        "ratio": chance.randint(0, 9) + 0.25,
        "tags": [phrase(chance) for _ in range(chance.randint(1, 2))],
    }
    return {key: value for key, value in values.items() if chance.random() < 0.5}


def turn_of(write, reasoning, text, calls):
    """The turn, given to the template in whichever way makes it write the most."""
    fields = dict.fromkeys(["reasoning_content", "thinking", "reasoning"], reasoning)
    thought = fields if reasoning or not write(assistant("Answer")) else {}
    contents = [
        text,
        text or None,
        [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}],
        {"blocks": [{"type": "thoughts", "text": reasoning}, {"type": "response", "text": text}]},
    ]
    turns = []
    for content in contents[: 4 if reasoning else 2]:
        for spell in dict, lambda value: json.dumps(value, ensure_ascii=False):
            made = [call(name, spell(given), f"abcdefgh{at}") for at, (name, given) in enumerate(calls)]
            turns.append(write(assistant(content, **thought, **({"tool_calls": made} if calls else {}))))
    words = [*filter(None, (reasoning, text)), *(name for name, _ in calls)]
    sound = [turn for turn in turns if not re.search("""["']type["']: ["']th""", turn)]
    return max(sound, key=lambda turn: sum(word in turn for word in words))


def reply_in(turn, opening):
    """What is left for the model to write after the prompt's `opening`."""
    atoms = [re.findall(r"<[^<>\s]+>|\w+|.", each, re.DOTALL) for each in (turn, opening)]
    shared = "".join(
        a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*atoms, strict=False))
    )
    reply, unshared = turn[len(shared) :], opening[len(shared) :]
    if unshared.endswith("<|CHATBOT_TOKEN|>"):  # instructions come between the question and the reply
        reply = reply.removeprefix("<|CHATBOT_TOKEN|>").partition("<|START_OF_TURN_TOKEN|>")[0]
    return TURN_END.split(reply)[0]


@pytest.mark.parametrize("has_controls", [False, True], ids=["spelt", "tokens"])
def test_a_turn_is_read_back_at_any_split(path, has_controls, tmp_path):
    source, chance = path.read_text(), random.Random(path.name)
    write = reference(source)
    opening = write(opened=True)
    if "Answer" not in turn_of(write, "", "Answer", []):
        pytest.skip("it writes no turn of an assistant's")
    example = turn_of(write, "Thought", "", [("send", {"body": "b"})]) + turn_of(
        write, "Thought", "Answer", []
    )
    tokenizer = byte_tokenizer(tmp_path, tags_in(example + opening) if has_controls else [])
    prompt = render(tokenizer, [user(QUESTION)], template=source, tools=TOOLS, template_variables=ON)
    is_open = re.search(r"think>\s*$|steps:\s*$", opening) and not re.search(r"</[\w:]*think>\s*$", opening)
    is_open = is_open or reply_in(turn_of(write, "Thought", "Answer", []), opening).lstrip().startswith(
        "Thought"
    )
    n_read = 0
    for _ in range(8):
        names = chance.choices(["send", "send_all", "look-up"], k=chance.choice([0, 1, 1, 2, 3]))
        calls = [(name, arguments(chance)) for name in names]
        text = f"Answer {phrase(chance)}." if not calls or chance.random() < 0.4 else ""
        reasoning = f"Thought {phrase(chance)}." if is_open or chance.random() < 0.6 else ""
        while calls and len(re.findall("send|look-up", turn_of(write, reasoning, text, calls))) < len(calls):
            calls.pop()  # it writes one call, or none
        text = text or ("" if calls else "Answer.")
        reply = reply_in(turn_of(write, reasoning, text, calls), opening)
        for end in prompt.ends:
            reply = reply.partition(end)[0]
        if not reply:
            continue
        if is_open and reasoning not in reply:
            reply = f"{reasoning}\n</think>\n\n{reply}"
        if f"analysis<|message|>{text}" in reply and text:  # text beside a call goes back as reasoning
            reasoning, text = text, ""
        expected = (
            reasoning if reasoning in reply else "",
            text if text in reply else "",
            calls if re.search("send|look-up", reply) else [],
        )
        whole = read(prompt, tokenizer, reply)
        assert (whole[0], whole[1].strip(), whole[2]) == expected, reply
        for longest in 1, 3, 10:
            assert read(prompt, tokenizer, reply, chance, longest) == whole, reply
        n_read += 1
    assert n_read >= 4


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


LONG_IDS = "call_0123456789abcdefghijklmn", "toolu_01A09q90qw90lq917835lq9"
HISTORIES = {
    "other providers' ids": [
        user("One"),
        assistant(
            None, tool_calls=[call("send", '{"body": "Two"}', LONG_IDS[0]), call("clock", "", LONG_IDS[1])]
        ),
        result(LONG_IDS[0], "Three"),
        result(LONG_IDS[1], "Four"),
    ],
    "cut arguments": [
        user("One"),
        assistant("", tool_calls=[call("send", '{"body": "Two', None)], reasoning_content="Hm"),
        result(None, "Three"),
        user("Four"),
    ],
    "system messages": [
        system("One"),
        system("Two"),
        user("Three"),
        assistant("So"),
        system("Four"),
        user("Go"),
    ],
    "turns that do not alternate": [
        assistant([{"type": "refusal", "refusal": "One"}]),
        user("Two"),
        user("Three"),
        assistant(None, refusal="Four"),
        user("Go"),
    ],
}
LOOSE_TOOLS = [
    {"type": "function", "function": {"name": "clock"}},
    {
        "name": "send",
        "parameters": {"properties": {"body": {}, "to": {"type": "array"}, "more": {"type": "object"}}},
    },
]


@pytest.mark.parametrize("history", HISTORIES)
def test_a_history_that_clients_send_is_all_in_the_prompt(path, history, tokenizer):
    source = path.read_text()
    if "Answer" not in turn_of(reference(source), "", "Answer", []):
        pytest.skip("it writes no turn of an assistant's")
    text = render(tokenizer, HISTORIES[history], template=source, tools=LOOSE_TOOLS).text
    assert [word for word in ("One", "Two", "Three", "Four", "clock") if word not in text] == []
