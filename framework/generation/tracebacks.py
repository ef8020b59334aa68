"""An exception keeps the variables of the frames that it saw, and so cache that nobody could free."""

import contextlib
import inspect
import traceback

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE  # clearing such a frame would close it


def release_contexts(error: BaseException | None) -> None:
    """Clears this package's finished frames. The traceback still prints, and others' variables stay."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        if trace := error.__traceback__:
            for frame, _ in *traceback.walk_tb(trace), *traceback.walk_stack(trace.tb_frame):
                is_ours = frame.f_globals.get("__package__") == __package__
                if is_ours and not frame.f_code.co_flags & _RESUMABLE:
                    with contextlib.suppress(RuntimeError):  # it is still running
                        frame.clear()
        error = error.__context__
