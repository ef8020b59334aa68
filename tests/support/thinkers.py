"""Scripted models that reason, and then say what their names tell."""

import json

from support.scripted import scripted_checkpoint

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: "
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: "
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
THOUGHT = ["Let", " me", " <b>see</b>"]
REASONING = "".join(THOUGHT)
# A token has one successor, so the second call is cut up otherwise than the first.
_ANSWERS = {
    "talker": ["Yes", " indeed", "!"],
    "filler": ['{"answer"', ": 4", "2}"],
    "caller": [
        *(
            "<tool_call>",
            '{"name"',
            ': "weather"',
            ', "arguments"',
            ": {",
            '"city"',
            ":",
            ' "',
            "Os",
            "lo",
            '"}}',
        ),
        *("</tool_call>", "<tool", "_call>", '{"na', 'me": "time"', ', "argu', 'ments":', " {}", "}"),
        *("</tool_", "call>"),
    ],
}


_ANSWERS["agent"] = _ANSWERS["caller"][:12]  # one call, and after its result an answer
# Its tool's schema forces what lies between the name and the string.
_ANSWERS["patcher"] = [
    "<tool_call>",
    '{"name"',
    ': "edit__patch"',
    ', "arguments"',
    '"',
    "+a",
    "\\n",
    '-b"}}',
    "</tool_call>",
]
_AFTER_RESULT = "{% if messages[-1].content.startswith('The function') %}={% endif %}"
FILL_MARKS = "<fim_prefix>", "<fim_suffix>", "<fim_middle>"


def coder(parent):
    """Fills any gap with two lines that are indented, and one that is not."""
    (folder := parent / "coder").mkdir()
    words = ["\n  b", "\n  c", "\nd"]
    scripted_checkpoint(folder, [[FILL_MARKS[2], "a", *words]], [*FILL_MARKS, *words])
    return _as_text(folder, words)


def thinker(parent, name):
    (folder := parent / name).mkdir()
    chain = [" ", "<think>", *THOUGHT, "</think>", *_ANSWERS[name]]
    words = [each for each in chain if len(each) > 1]
    spelt = [">", _ANSWERS[name][0]]  # a closing that is forced comes a byte at a time
    template = TEMPLATE + (_AFTER_RESULT if name == "agent" else "")
    scripted_checkpoint(folder, [chain, spelt, "=OK"], words, template, context_length=4096)
    return _as_text(folder, words)


def _as_text(folder, words):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token["special"] = token["content"] not in words
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder
