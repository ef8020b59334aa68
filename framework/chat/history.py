"""Rewrites a conversation so that a template neither refuses nor drops a part of it."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator

from framework.chat.calls import ID_LENGTH
from framework.chat.dialect import Dialect
from framework.chat.forms.habits import Habits
from framework.chat.forms.writing import write_calls
from framework.chat.messages import REASONING, Message
from framework.chat.tools import Tools

Own = Callable[[str], str]  # protects a mark of ours from being taken for typed text

_EXAMPLE = {"id": "call00001", "function": {"name": "function_name", "arguments": {"argument_name": "value"}}}


def suited(messages: list[Message], dialect: Dialect, tools: Tools, own: Own) -> list[Message]:
    habits = dialect.habits
    if "developer" not in dialect.program.source:
        messages = [{**each, "role": "system"} if each["role"] == "developer" else each for each in messages]
    if tools and not habits.lists_tools:
        messages = _with_system(messages, _description(tools, dialect, own))
    messages = list(_with_ids(messages, habits))
    if not habits.writes_calls:
        messages = [_with_calls_as_text(each, dialect, own) for each in messages]
    elif not habits.writes_several_calls:
        messages = list(_one_call_a_turn(messages))
    if not habits.writes_results:
        messages = list(_with_results_as_text(messages))
    elif not habits.wants_result_names:
        messages = [_without(each, _CALLED) for each in messages]
    messages = [_named(each) for each in messages]
    return _with_systems_placed(messages, habits)


def spelt(messages: list[Message], habits: Habits) -> list[Message]:
    """The last step, since it leaves OpenAI's form."""
    return [
        habits.spelt(_without(each, REASONING), each.get(REASONING, ""))
        if each["role"] == "assistant"
        else each
        for each in messages
    ]


def alternating(messages: list[Message]) -> list[Message]:
    """For a template that wants the user and the assistant to take turns, beginning with the user."""
    turns: list[Message] = []
    for message in messages:
        role, last = message["role"], turns[-1] if turns else {"role": "system"}
        if turns and role == last["role"] != "tool" and "tool_calls" not in last:
            turns[-1] = {**last, **message, "content": _joined(last["content"], message["content"])}
            continue
        if role == "assistant" and last["role"] == "system":
            turns.append({"role": "user", "content": ""})
        elif role == "user" and (last["role"] == "tool" or "tool_calls" in last):
            turns.append({"role": "assistant", "content": " "})
        turns.append(message)
    return turns


_CALLED = "called"  # the tool that a result comes from, until it is known whether the template wants that


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _without(message: Message, key: str) -> Message:
    return {name: value for name, value in message.items() if name != key}


def _named(message: Message) -> Message:
    return {"name": message[_CALLED], **_without(message, _CALLED)} if _CALLED in message else message


def _description(tools: Tools, dialect: Dialect, own: Own) -> str:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools.values())
    example = write_calls(dialect.call_form, [_EXAMPLE], own)
    return (
        f"You can call these functions:\n<tools>\n{listed}\n</tools>\n\n"
        f"To call a function, reply in this form:\n{example}"
    )


def _with_system(messages: list[Message], text: str) -> list[Message]:
    first, *rest = messages
    if first["role"] == "system":
        return [{**first, "content": _joined(first["content"], text)}, *rest]
    return [{"role": "system", "content": text}, *messages]


def _with_ids(messages: list[Message], habits: Habits) -> Iterator[Message]:
    """Every call gets an id that the template takes, and every result that of its call."""
    numbers = itertools.count()
    unanswered: list[tuple[object, Message]] = []  # with the ids that they came with

    def suited_id(given: object, name: str) -> str:
        number = next(numbers)
        if habits.wants_names_in_ids:
            return f"functions.{name}:{number}"
        is_short = isinstance(given, str) and len(given) == ID_LENGTH and given.isalnum()
        if isinstance(given, str) and given and (is_short or not habits.wants_short_ids):
            return given
        return hashlib.sha256(f"{given}{number}".encode()).hexdigest()[:ID_LENGTH]  # the same in every turn

    for message in messages:
        if calls := message.get("tool_calls"):
            renamed = [{**call, "id": suited_id(call.get("id"), call["function"]["name"])} for call in calls]
            unanswered = [(call.get("id"), new) for call, new in zip(calls, renamed, strict=True)]
            yield {**message, "tool_calls": renamed}
        elif message["role"] != "tool":
            yield message
        elif unanswered:
            given = message.get("tool_call_id")
            _, call = unanswered.pop(next((at for at, (old, _) in enumerate(unanswered) if old == given), 0))
            yield {**message, "tool_call_id": call["id"], _CALLED: call["function"]["name"]}
        else:
            yield {**message, "tool_call_id": suited_id(message.get("tool_call_id"), message.get("name", ""))}


def _with_calls_as_text(message: Message, dialect: Dialect, own: Own) -> Message:
    if "tool_calls" not in message:
        return message
    calls = write_calls(dialect.call_form, message["tool_calls"], own)
    return {
        **_without(message, "tool_calls"),
        "content": "\n".join(filter(None, (message["content"], calls))),
    }


def _one_call_a_turn(messages: list[Message]) -> Iterator[Message]:
    at = 0
    while at < len(messages):
        message = messages[at]
        at += 1
        if len(calls := message.get("tool_calls", ())) < 2:
            yield message
            continue
        results: dict[str, list[Message]] = {}
        while at < len(messages) and messages[at]["role"] == "tool":
            results.setdefault(messages[at]["tool_call_id"], []).append(messages[at])
            at += 1
        for call in calls:
            yield {**message, "tool_calls": [call]}
            yield from results.pop(call["id"], ())
            message = {"role": message["role"], "content": ""}
        yield from itertools.chain.from_iterable(results.values())


def _with_results_as_text(messages: list[Message]) -> Iterator[Message]:
    """In plain words: a model that was never taught a tag for results answers one by calling again."""

    def told(result: Message) -> str:
        name = result.get("name") or result.get(_CALLED)
        return f"The function{f' {name}' if name else ''} returned: {result['content']}"

    for are_results, group in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:  # one turn, since many templates want the roles to alternate
            yield {
                "role": "user",
                "content": _joined(*map(told, group), "Use this to answer me in plain words."),
            }
        else:
            yield from group


def _with_systems_placed(messages: list[Message], habits: Habits) -> list[Message]:
    """Where the template takes no system message, its text joins the user's."""
    placed: list[Message] = []
    is_open = False  # the last message is the user's only for lack of a place, so the next may join it
    for message in messages:
        role, last = message["role"], placed[-1]["role"] if placed else None
        is_homeless = role == "system" and not (habits.takes_late_system if placed else habits.takes_system)
        if (is_homeless and last in ("system", "user")) or (is_open and role == "user"):
            placed[-1] = {**placed[-1], "content": _joined(placed[-1]["content"], message["content"])}
        else:
            placed.append({**message, "role": "user"} if is_homeless else message)
        is_open = is_homeless and placed[-1]["role"] == "user"
    return placed
