"""What tokens are for, told by their spelling as llama.cpp tells it, since few files say."""

import re
from collections.abc import Collection

_DEEPSEEK = "<\uff5c{}\uff5c>"


def _spellings(*texts: str) -> frozenset[bytes]:
    return frozenset(each.encode() for text in texts for each in text.split())


# Files that do not mark control tokens at all still have these.
END_OF_TURN = _spellings(
    "<|endoftext|> <|end_of_text|> <|im_end|> <|eot_id|> <|eom_id|> <|end|> <|end_of_turn|> <end_of_turn>",
    "<|END_OF_TURN_TOKEN|> <|EOT|> <EOT>",
)
ENDS = END_OF_TURN | _spellings(
    "</s> <eos> [EOS] [EOT] _<EOT> <|eot|> <end_of_utterance> <turn|> [e~[ <|ifm|im_end|>",
    _DEEPSEEK.format("end\u2581of\u2581sentence"),
    "<|return|> <|call|> <|calls|> <|flush|> <|tool_response>",  # an answer ends, or a tool's turn begins
    "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",  # a filled-in middle ends with padding, or another file
    "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame> <|file_sep|> <|plamo:file_separator|>",
)
ENDS_IN_LLAMA_CPP = ENDS - _spellings("<|end_of_turn|> <|END_OF_TURN_TOKEN|> <|EOT|>")
FILL_IN_MARKS = _spellings(
    *(
        form.format(part)
        for form in ("<|fim_{}|>", "<fim-{}>", "<fim_{}>", "<|code_{}|>", "<|{}|>", "<|plamo:fim_{}|>")
        for part in ("prefix", "suffix", "middle")
    ),
    *(f"<{part}> \u2581<{part}>" for part in ("PRE", "SUF", "MID")),
    *(_DEEPSEEK.format(f"fim\u2581{part}") for part in ("begin", "hole", "end")),
)


def false_ends(tokens: Collection[bytes]) -> set[bytes]:
    """The spellings of an end that mean something else among these tokens."""
    found = set()
    has_call = b"<|call|>" in tokens or b"<|calls|>" in tokens
    if has_call and (b"<|return|>" in tokens or b"<|flush|>" in tokens):
        found.add(b"<|end|>")  # it closes one message of a turn, such as the reasoning
    if b"<|tool_response>" in tokens:
        found.add(b"</s>")  # HTML's tag
    return found


def looks_like_mark(token: bytes) -> bool:
    """As `looks_like_control`, but a bar at one end is enough, as in `<|tool_call>` and `<tool_call|>`."""
    return looks_like_control(token) or bool(re.fullmatch(rb"<\|.+>|<.+\|>", token))


def looks_like_control(token: bytes) -> bool:
    """Checkpoints often leave `special` off a mark of their chat format, which users must not type."""
    brackets = ("<|", "|>"), _DEEPSEEK.split("{}")
    return any(token.startswith(left.encode()) and token.endswith(right.encode()) for left, right in brackets)
