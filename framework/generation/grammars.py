"""Turns each kind of constraint into llguidance's Lark dialect.

Also a program, which imports nothing of this package: it reads [kind, text] as JSON, compiles the constraint
under limits, and writes [grammar, error].
"""

import contextlib
import json
import re
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import llguidance
from llguidance.gbnf_to_lark import gbnf_to_lark

CPU_SECONDS = 3
_MEMORY = 1 << 30
_STACK = 1 << 21  # a quarter of a thread's usual stack, so that what passes here is safe there

# Left to itself, llguidance tokenises fixed text and allows only those tokens. The model chooses instead.
_HEADER = '%llguidance {"no_forcing": true}\n'
# Where any white space is allowed, a small model may never stop writing it.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|x([0-9a-fA-F]{2})|.)")


def _from_schema(text: str) -> str:
    schema = json.loads(text)
    if not isinstance(schema, dict):
        raise ValueError("it must be a JSON object")
    schema["x-guidance"] = {**_JSON_STYLE, **schema.get("x-guidance", {})}
    return f"start: %json {json.dumps(schema, allow_nan=False)}"


def _from_regex(text: str) -> str:
    return str(json.loads(llguidance.LLMatcher.grammar_from_regex(text))["grammars"][0]["lark_grammar"])


def _respelt(escape: re.Match[str]) -> str:
    """llguidance's GBNF reader loses the leading zeros of a code point."""
    if not escape.lastindex:
        return escape[0]
    code = int(escape[escape.lastindex], 16)
    return f"\\x{code:02x}" if code < 0x80 else escape[0] if 0xD800 <= code <= 0xDFFF else chr(code)


def _from_gbnf(text: str) -> str:
    lark = gbnf_to_lark(_ESCAPE.sub(_respelt, text.replace("\r\n", "\n")))
    # A grammar without recursion can be one lexeme, which is ten times quicker to follow.
    regular = lark.replace("\nstart:", "\nstart: WHOLE__TEXT\nWHOLE__TEXT:", 1)
    return lark if llguidance.LLMatcher.validate_grammar(regular) else regular


def as_lark(kind: str, text: str) -> str:
    return _HEADER + {"json_schema": _from_schema, "regex": _from_regex, "grammar": _from_gbnf}[kind](text)


def _try(kind: str, text: str) -> tuple[str, str]:
    try:
        lark = as_lark(kind, text)
        matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), lark, log_level=0)
        matcher.compute_bitmask()
    except Exception as error:  # the GBNF reader raises plain exceptions
        return "", str(error) or repr(error)
    return lark, matcher.get_error()


if __name__ == "__main__":
    limits = {resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_DATA: _MEMORY, resource.RLIMIT_CORE: 0}
    for limit, value in limits.items():
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(limit, (value, value))
    threading.stack_size(_STACK)
    json.dump(ThreadPoolExecutor(1).submit(_try, *json.load(sys.stdin)).result(), sys.stdout)
