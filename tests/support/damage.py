"""Damages model files, and uses them as a user would."""

import contextlib
import re
import struct

import framework

_AWKWARD = (0, 1, 2, 3, 5, 31, 32, 33, 255, 1000, 2002, 65536, 2**24, 2**31 - 1, 2**31, 2**32 - 1)
_NAME = re.compile(rb"[a-z][a-z_0-9]+([./][a-zA-Z_0-9]+)+")


def damaged(data, rng):
    """`data` cut short, or with one field altered: in the header, or around a tensor's or a key's name."""
    names = [match.span() for match in _NAME.finditer(data)] or [(0, 0)]
    start, end = rng.choice(names)
    at = rng.choice(
        [
            4 * rng.randrange(12),
            start - 4 * rng.randint(1, 6),  # lengths, and the old containers' shapes and types
            end + 4 * rng.randrange(8),  # GGUF's shapes, types, offsets and values
            rng.randrange(min(len(data), 1 << 12)),
            rng.randrange(len(data)),
        ]
    )
    at = min(max(at, 0), len(data) - 4)
    if rng.random() < 0.2:
        return data[:at]
    (old,) = struct.unpack_from("<I", data, at)
    new = rng.choice(
        [rng.choice(_AWKWARD), old + 1, old - 1, old * 2, old // 2, old ^ 1 << rng.randrange(32)]
    )
    return data[:at] + struct.pack("<I", new % 2**32) + data[at + 4 :]


def use(path, **options):
    """Whether the model ran. Anything but a `framework.Error` escapes."""
    with contextlib.suppress(framework.Error), framework.load(path, threads=1, **options) as model:
        model.logits([1, 2, 3])
        model.generate("Hi é", max_tokens=2, seed=0)
        return True
    return False


def require_no_plugin_failed(registry):
    """The registry keeps a plugin's stray exception from the user, which would hide it from us too."""
    assert not registry.problems, registry.problems
