"""The parts that two APIs send must be what the library read, however a reply is cut up or damaged."""

import json
import random

import pytest
from support.chat import WEATHER, byte_tokenizer, tool, user

from framework.chat import ChatChunk, render
from framework.server.apis.common.parts import PartsReply

FIRST, SECOND = '{"name": "weather", "arguments": {"city": "Oslo"}}', '{"name": "time", "arguments": {}}'
REPLIES = {
    "hermes": f"<think>Hm</think>One <tool_call>{FIRST}</tool_call> two <tool_call>{SECOND}</tool_call> end",
    "list": f"[TOOL_CALLS][{FIRST}, {SECOND}] end",
    "python": '<|tool_call_start|>[weather(city="Oslo"), time()]<|tool_call_end|> end',
    "tags": "<tool_call><function=weather><parameter=city>Oslo</parameter></function></tool_call> end",
    "bare": '{"name": "weather", "parameters": {"city": "Oslo"}} end',
}


class Recorder(PartsReply):
    whole = closing = failure = None

    def __init__(self):
        super().__init__(None, streams=True, is_parallel=True)
        self.parts, self.is_open = [], False

    def opened(self, part):
        assert not self.is_open
        self.parts.append(part)
        self.is_open = True
        return ""

    def added(self, part, text, logprobs):
        assert self.is_open and part is self.parts[-1] and text
        return ""

    def closed(self, part):
        assert self.is_open and part is self.parts[-1]
        self.is_open = False
        return ""


@pytest.mark.parametrize("form", REPLIES)
def test_parts_hold_what_the_library_read(form, tmp_path):
    prompt, rng = (
        render(byte_tokenizer(tmp_path), [user("Hi")], tools=[WEATHER, tool("time")]),
        random.Random(0),
    )
    n_calls = 0
    for _ in range(100):
        reply, at = REPLIES[form], rng.randrange(len(REPLIES[form]))
        reply = rng.choice([reply, reply[:at], reply[:at] + reply[at + 1 :], reply[:at] + "x" + reply[at:]])
        ends = sorted(rng.sample(range(len(reply) + 1), rng.randrange(len(reply) // 2 + 1)))
        reader, recorder, chunks = prompt.reader(), Recorder(), []
        for start, end in zip([0, *ends], [*ends, None], strict=True):
            text, reasoning, deltas = reader.push(reply[start:end], is_last=end is None)
            reason = "stop" if end is None else None
            chunks.append(ChatChunk(text, [], reason, reasoning=reasoning, tool_call_deltas=deltas))
            recorder.follow(0, chunks[-1])
        assert not recorder.is_open
        for kind in "text", "reasoning":
            found = "".join(each.text for each in recorder.parts if each.kind == kind)
            assert found == "".join(getattr(each, kind) for each in chunks), reply
        calls = [each for each in recorder.parts if each.kind == "call" and not each.broke_off]
        expected = [(each.id, each.name, each.arguments) for each in reader.calls]
        assert [(each.id, each.name, json.loads(each.text)) for each in calls] == expected, reply
        n_calls += len(calls)
    assert n_calls
