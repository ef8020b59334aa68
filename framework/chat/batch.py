"""The replies to many conversations, computed together."""

import itertools
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from framework.chat.reply import ChatCompletion, ChatStream
from framework.chat.request import Request
from framework.errors import OptionError, blaming_item
from framework.generation.admission import MOST_RUNNING
from framework.generation.generator import Generator
from framework.progress import Progress, meter, require_progress


def chat_batch(
    model: Generator, conversations: Iterable[Any], progress: Progress | None = None, **options: Any
) -> list[ChatCompletion]:
    """What `chat` gives for each conversation."""
    if isinstance(conversations, str | bytes | Mapping) or not isinstance(conversations, Iterable):
        raise OptionError(f"expected a list of conversations, not {reprlib.repr(conversations)}")
    require_progress(progress)
    request, starts = Request(model, options), []
    for index, messages in enumerate(conversations):
        with blaming_item("conversations", index):
            starts.append(request.prepare(messages))
    if not starts:
        return []
    advance = meter(progress, len(starts), "the batch")
    waiting = enumerate(starts)
    running: dict[int, ChatStream] = {}
    done: dict[int, ChatCompletion] = {}
    try:
        while len(done) < len(starts):
            for index, start in itertools.islice(waiting, MOST_RUNNING - len(running)):
                with blaming_item("conversations", index):
                    running[index] = start()
            # Reading one drives them all, and a stream that is left unread pauses.
            for index, stream in list(running.items()):
                with blaming_item("conversations", index):
                    if not next(stream).finish_reason:
                        continue
                    done[index] = running.pop(index).result()
                advance(1)
    finally:
        for stream in running.values():
            stream.cancel()
    return [done[index] for index in range(len(starts))]
