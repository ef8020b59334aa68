def read_prefixed(
    buffer: bytes, at: int, count: int, width: int, longest: int, trailer: int, /
) -> tuple[bytes, bytes, int]:
    """Up to `count` strings from the buffer: their bytes, their 32-bit sizes, and where they end."""
