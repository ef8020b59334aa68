"""What the names of GGUF files say: which are models, how they are quantised, and which one a tag means."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from framework.formats import gguf

USUAL_TAG = "Q4_K_M"

_QUANTISATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?"
    r"(?:(?:I?Q|TQ)(\d)(?:_[a-z0-9]{1,3})*|(?:BF|FP?)(16|32)|(?:MX|NV)FP(4)(?:_MOE)?)(?![a-z0-9])",
    re.IGNORECASE,
)
_PREDICTOR_WORDS = {"mtp", "assistant"}
# macOS writes a ._NAME beside each file on a foreign disk.
_NO_MODEL = re.compile(r"(?i:mmproj)|^(mtp|dflash|eagle3|dspark)-|^\._")
# Models have these in their names too, but not in a repository that has models without.
_DOUBTFUL = re.compile(r"mtp-|(?i:^(mtp|imatrix)|(?<![a-z])(dflash|eagle3|dspark|draft|assistant)(?![a-z]))")
_DRAFTS_FOLDER = re.compile(r"(^|/)(mtp|dflash|eagle3|dspark|drafts?)/", re.IGNORECASE)


def stem(name: str) -> str:
    """Without the ending, and without the numbers of a split model's part."""
    split = gguf.SPLIT_NAME.fullmatch(name)
    return split["stem"] if split else name.removesuffix(".gguf")


def parts(first: str) -> list[str]:
    if not (split := gguf.SPLIT_NAME.fullmatch(first)):
        return [first]
    count = int(split["count"])
    return [gguf.part_name(split["stem"], number + 1, count) for number in range(count)] or [first]


def first_parts(names: Iterable[str]) -> list[str]:
    return sorted(
        name
        for name in names
        if name.endswith(".gguf")
        and not ((split := gguf.SPLIT_NAME.fullmatch(name)) and int(split["number"]) > 1)
    )


def models(names: Iterable[str]) -> list[str]:
    """The files that a model starts with: no later parts, projectors, importance matrices or drafts."""
    possible = [
        name
        for name in first_parts(names)
        if not _NO_MODEL.search(base := PurePosixPath(name).name)
        and ("imatrix" not in base.lower() or _quantisation(name))
    ]
    return [name for name in possible if not _is_doubtful(name)] or possible


def _is_doubtful(name: str) -> bool:
    base = PurePosixPath(name).name
    # A matrix is named after the precise model that it was measured on, and makes coarse ones.
    may_be_matrix = "imatrix" in base.lower() and _bits(name) >= 8
    return may_be_matrix or bool(_DOUBTFUL.search(base) or _DRAFTS_FOLDER.search(name))


def matching(names: Collection[str], tag: str | None) -> list[str]:
    """The files that a tag means equally well, the likeliest first. A file's whole name is a tag too."""
    offered = models(names)
    if tag is None:
        return matching(names, USUAL_TAG) or matching(names, "Q8_0") or sorted(offered, key=_oddness)[:1]
    wanted = stem(tag).lower()
    named = [name for name in first_parts(names) if name == tag]
    named = named or [name for name in first_parts(names) if stem(name).lower() == wanted]
    # Q4_K picks neither Q4_K_M nor IQ4_K.
    patterns = (re.compile(rf"(^|[-._/]){re.escape(wanted)}{end}") for end in ("$", "[-.]", "/"))
    tagged = ([name for name in offered if each.search(stem(name).lower())] for each in patterns)
    found = named or next(filter(None, tagged), [])
    found = [name for name in found if _quantisation(name).lower() == wanted] or found  # not UD-Q4_K_M
    # A model that is there both whole and split counts once.
    found = [name for name in found if name == f"{stem(name)}.gguf" or f"{stem(name)}.gguf" not in found]
    return sorted(found, key=lambda name: len(stem(name)))


def tags_of(name: str, names: Collection[str]) -> list[str]:
    """The ways to name this file among those, the usual one first."""
    tag = _quantisation(name)
    short = dict.fromkeys(filter(None, (tag, tag.removeprefix("UD-"))))
    return [*(each for each in short if matching(names, each) == [name]), name]


def is_quantisation(name: str) -> bool:
    return bool(_quantisation(name)) and not _words(name)


def predictors(model: str, names: Iterable[str], same_publisher: bool) -> list[str]:
    """Those that are named as this model's predictor. Its own publisher may leave out some of its words."""
    own = _words(model) - _PREDICTOR_WORDS
    found = []
    for name in first_parts(names):
        words = _words(name)
        rest = words - _PREDICTOR_WORDS
        if words > rest and (rest <= own if same_publisher else rest == own):
            found.append(name)
    return sorted(found, key=_oddness)


def _words(name: str) -> set[str]:
    """Without those for its quantisation. A version such as 3.5 is one word."""
    rest = _QUANTISATION.sub("", stem(name)).lower()
    return set(re.findall(r"(?:\d\.(?=\d)|[^\W_])+", rest)) - {"ud", "i1"}


def _last_quantisation(name: str) -> re.Match[str] | None:
    return next(reversed([*_QUANTISATION.finditer(stem(name))]), None)


def _quantisation(name: str) -> str:
    return found[0].upper() if (found := _last_quantisation(name)) else ""


def _bits(name: str) -> int:
    return int(found[found.lastindex or 0]) if (found := _last_quantisation(name)) else 16


def _oddness(name: str) -> tuple[int, bool, bool, str]:
    """The fewest bits from four up are the best trade. Below that, the most."""
    bits, tag = _bits(name), _quantisation(name)
    return bits if bits >= 4 else 12 - bits, "_K" not in tag, not tag.endswith("_M"), name
