"""Reads the vocabulary of a Hugging Face checkpoint."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from framework.errors import Error, FormatError, NotFoundError, UnsupportedError
from framework.text import ranked, roles, sentencepiece
from framework.text.checkpoint_files import (
    checked_id,
    generates,
    named_token,
    optional_json,
    read_text,
    with_added_tokens,
)
from framework.text.token_lists import from_merges, from_word_list
from framework.text.tokenizer_json import from_json
from framework.text.vocabulary import TokenType, Vocabulary

_TEMPLATE_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
_FAIRSEQ_FILE = "sentencepiece.bpe.model"
# The first that a folder has is read.
VOCABULARY_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "tekken.json",
    "tiktoken.model",
    "vocab.json",
    "vocab.txt",
    _FAIRSEQ_FILE,
)
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "generation_config.json",
    "config.json",
    *_TEMPLATE_FILES.values(),
)
_FAIRSEQ_CLASSES = re.compile("XLMRoberta|PreTrained|TokenizersBackend|None")


def read_vocabulary(folder: Path, file: Path | None = None) -> Vocabulary:
    """`file` is a tokenizer.json or a SentencePiece model under any name, in place of the folder's."""
    with _explained(folder):
        settings = optional_json(folder / "special_tokens_map.json") | optional_json(
            folder / "tokenizer_config.json"
        )
        vocabulary = with_added_tokens(_read_tokens(folder, file, settings), _added_tokens(folder, settings))
        return _with_roles(vocabulary, folder, settings)


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise NotFoundError(f"cannot read {error.filename}: {error.strerror}") from None
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise FormatError(
            f"the tokenizer files in {folder} have an unexpected structure: {error!r}"
        ) from error


def _read_tokens(folder: Path, file: Path | None, settings: Mapping[str, Any]) -> Vocabulary:
    own = next(filter(Path.is_file, (folder / name for name in VOCABULARY_FILES)), None)
    tokenizer_class = str(settings.get("tokenizer_class")).removesuffix("Fast")
    if not file and own and own.name == "vocab.json":
        vocabulary = from_merges(own, tokenizer_class, settings)
    elif not (file := file or own):
        raise NotFoundError(f"{folder} has no {', no '.join(VOCABULARY_FILES)}")
    elif file.suffix == ".json":
        return from_json(file)
    elif file.name == "tiktoken.model":
        vocabulary = ranked.from_tiktoken(read_text(file), tokenizer_class)
    elif file.suffix == ".txt":
        vocabulary = from_word_list(file, tokenizer_class, settings)
    else:
        vocabulary = sentencepiece.read_model(file.read_bytes(), file.name)
        if file.name == _FAIRSEQ_FILE and vocabulary.model == "t5":
            if not _FAIRSEQ_CLASSES.match(tokenizer_class):
                raise UnsupportedError(
                    f"{file.name} does not say how {tokenizer_class} numbers tokens; supply a tokenizer.json"
                )
            vocabulary = sentencepiece.in_fairseq_order(vocabulary)
    return attrs.evolve(vocabulary, add_bos=bool(settings.get("add_bos_token", vocabulary.add_bos)))


def _added_tokens(folder: Path, settings: Mapping[str, Any]) -> dict[int, Any]:
    added = {
        index: {"content": token} for token, index in optional_json(folder / "added_tokens.json").items()
    }
    return added | {int(index): entry for index, entry in settings.get("added_tokens_decoder", {}).items()}


def _with_roles(vocabulary: Vocabulary, folder: Path, settings: Mapping[str, Any]) -> Vocabulary:
    configs = [optional_json(folder / "generation_config.json"), optional_json(folder / "config.json")]
    configs.append(configs[-1].get("text_config") or {})

    def candidates(role: str, own: int | None) -> list[int]:
        """Best first. Configurations often keep a default id that is not in the vocabulary."""
        ids: list[Any] = [*vocabulary.tokens.find([named_token(settings, role)]).values()]
        for value in [*(config.get(f"{role}_token_id") for config in configs), own]:
            ids += value if isinstance(value, list) else [value]
        valid = (index for index in ids if isinstance(index, int) and 0 <= index < len(vocabulary))
        return list(dict.fromkeys(valid))

    bos_id = vocabulary.bos_id
    suppressed = map(checked_id, configs[0].get("suppress_tokens") or ())
    eos_ids = candidates("eos", vocabulary.eos_id)
    if vocabulary.model == "bert":
        eos_ids = vocabulary.framing.closing or eos_ids
    framing = vocabulary.framing
    if settings.get("add_eos_token") and not vocabulary.definition and not framing.closing:
        framing = framing.closed_by(eos_ids[:1])
    # A decoder's pair is two whole texts, each after a BOS. An encoder's has only separators.
    separates = vocabulary.add_bos and bool(framing.between) and bos_id not in framing.between
    vocabulary = attrs.evolve(
        vocabulary,
        framing=framing,
        closes_texts=separates and not generates(folder),
        bos_id=next(iter(candidates("bos", None)), None) if bos_id is None else bos_id,
        eos_id=next(iter(eos_ids), None),
        stop_ids=tuple(eos_ids[1:]),
        suppressed_ids=tuple(index for index in suppressed if index in range(len(vocabulary))),
        chat_template=_chat_template(folder, settings, "default"),
        tool_use_template=_chat_template(folder, settings, "tool_use"),
    )
    vocabulary = vocabulary if vocabulary.definition else vocabulary.with_control_tokens()
    # An end that is an ordinary token here still ends a text, as it does once converted.
    ends = vocabulary.tokens.find(roles.ENDS).values()
    unmarked = (index for index in ends if vocabulary.types[index] == TokenType.NORMAL)
    return attrs.evolve(vocabulary, stop_ids=tuple(dict.fromkeys([*vocabulary.stop_ids, *unmarked])))


def own_chat_template(folder: Path) -> str | None:
    """Without reading the vocabulary. A fault in the files shows when that is read."""
    with contextlib.suppress(Error), _explained(folder):
        return _chat_template(folder, optional_json(folder / "tokenizer_config.json"), "default")
    return None


def _chat_template(folder: Path, settings: Mapping[str, Any], name: str) -> str | None:
    if (folder / _TEMPLATE_FILES[name]).is_file():
        return read_text(folder / _TEMPLATE_FILES[name])
    given = settings.get("chat_template")
    if isinstance(given, list):
        given = {entry["name"]: entry["template"] for entry in given}
    template = (given if isinstance(given, dict) else {"default": given}).get(name)
    return template if isinstance(template, str) else None
