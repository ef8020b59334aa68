from collections.abc import Sequence

class Merger:
    def __init__(
        self,
        tokens: tuple[bytes, ...],
        reserved: Sequence[int],
        scores: Sequence[float],
        merges: tuple[bytes, ...],
        byte_ids: Sequence[int],
        whole_words: bool,
    ) -> None: ...
    def encode(self, words: Sequence[str]) -> list[int]: ...

class Matcher:
    def __init__(self, tokens: dict[int, bytes]) -> None: ...
    def find(self, text: str) -> list[tuple[int, int, int]]: ...
    def encode(self, text: str) -> list[int]: ...
