"""Reads the vocabulary of a Hugging Face checkpoint."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from framework.errors import Error, FormatError, NotFoundError, UnsupportedError
from framework.text import ranked, recognising, roles, sentencepiece, spelling
from framework.text.patterns import PRE_TOKENIZERS
from framework.text.vocabulary import TokenType, Vocabulary

_TEMPLATE_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "generation_config.json",
    "config.json",
    *_TEMPLATE_FILES.values(),
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "tekken.json",
    "tiktoken.model",
)
_WHOLE_FILES = ("tokenizer.json", "tokenizer.model", "tekken.json", "tiktoken.model")
_PRE_BY_CLASS = {"Qwen2Tokenizer": "qwen2", "Qwen3_5Tokenizer": "qwen35"}
_MOST_TOKENS = 1 << 22


def read_vocabulary(folder: Path, file: Path | None = None) -> Vocabulary:
    """`file` is a tokenizer.json or a SentencePiece model under any name, in place of the folder's."""
    try:
        settings = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
        vocabulary = _with_added_tokens(_read_tokens(folder, file, settings), _added_tokens(folder, settings))
        return _with_roles(vocabulary, folder, settings)
    except Error:
        raise
    except OSError as error:
        raise NotFoundError(f"cannot read {error.filename}: {error.strerror}") from None
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise FormatError(
            f"the tokenizer files in {folder} have an unexpected structure: {error!r}"
        ) from error


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text") from None


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise FormatError(f"{path} is not valid JSON ({error}); download it again") from None
    if not isinstance(content, dict):
        raise FormatError(f"{path} does not hold a JSON object")
    return content


def _json(path: Path) -> dict[str, Any]:
    return _parse(read_text(path), path) if path.is_file() else {}


def _read_tokens(folder: Path, file: Path | None, settings: Mapping[str, Any]) -> Vocabulary:
    file = file or next(filter(Path.is_file, (folder / name for name in _WHOLE_FILES)), None)
    if file and file.suffix == ".json":
        return _from_json(file)
    if file and file.name == "tiktoken.model":
        vocabulary = ranked.from_tiktoken(read_text(file), settings.get("tokenizer_class"))
    elif file:
        vocabulary = sentencepiece.read_model(file.read_bytes())
    elif (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
        lines = read_text(folder / "merges.txt").split("\n")
        vocabulary = Vocabulary(
            model="gpt2",
            tokens=_by_id(_json(folder / "vocab.json")),
            merges=[line.encode() for line in lines if line and not line.startswith("#version")],
            pre=_PRE_BY_CLASS.get(str(settings.get("tokenizer_class")).removesuffix("Fast"), "gpt-2"),
        )
    else:
        raise NotFoundError(
            f"{folder} has no tokenizer.json, no tokenizer.model and no vocab.json with merges.txt"
        )
    return attrs.evolve(vocabulary, add_bos=bool(settings.get("add_bos_token", vocabulary.add_bos)))


def _from_json(path: Path) -> Vocabulary:
    text = read_text(path)
    definition = _parse(text, path)
    if "config" in definition and "vocab" in definition:
        return ranked.from_tekken(definition)
    if "model" not in definition:
        raise FormatError(f"{path} is not a tokenizer.json; give that file, or its folder")
    model = definition["model"]
    stages = [definition.get(stage) for stage in ("normalizer", "pre_tokenizer", "decoder")]
    steps = [step for stage in stages for step in recognising.steps(stage)]
    kinds = {step["type"] for step in steps}
    is_byte_level = "ByteLevel" in kinds
    if not is_byte_level and not kinds & {"Metaspace", "ByteFallback", "Replace"}:
        raise UnsupportedError(
            f"{path} is a {model.get('type')} tokenizer, neither byte-level nor SentencePiece"
        )

    entries = model["vocab"]
    tokens = _by_id(entries) if isinstance(entries, dict) else [token.encode() for token, _ in entries]
    unknown_id = entries.get(model.get("unk_token")) if isinstance(entries, dict) else model.get("unk_id")
    types = [TokenType.NORMAL] * len(tokens)
    if model.get("byte_fallback"):
        types = [TokenType.BYTE if token in spelling.BYTE_TOKENS else TokenType.NORMAL for token in tokens]
    merges = model.get("merges", ())
    vocabulary = Vocabulary(
        model="gpt2" if is_byte_level else "llama",
        tokens=tokens,
        types=tuple(types),
        merges=[(merge if isinstance(merge, str) else " ".join(merge)).encode() for merge in merges],
        unknown_id=unknown_id,
        add_space_prefix=not is_byte_level and any(map(_prepends_space, steps)),
        definition=text,
    )
    vocabulary = _with_pre(vocabulary, definition) if is_byte_level else vocabulary
    added = {entry["id"]: entry for entry in definition.get("added_tokens", ())}
    bos_id = _leading_token(definition.get("post_processor"))
    vocabulary = _with_added_tokens(vocabulary, added)
    # Gemma 4's file has the shape of Gemma 3's, but GGUF has another model for it.
    if not is_byte_level and merges and not vocabulary.add_space_prefix and b"<turn|>" in vocabulary.tokens:
        vocabulary = attrs.evolve(vocabulary, model="gemma4", pre="gemma4")
    return attrs.evolve(vocabulary, bos_id=bos_id, add_bos=bos_id is not None)


def _with_pre(vocabulary: Vocabulary, definition: dict[str, Any]) -> Vocabulary:
    own = recognising.described(definition)
    names = recognising.recognise(own, PRE_TOKENIZERS) if own else []
    if own and not own.whole_words:
        names.sort(key=lambda name: PRE_TOKENIZERS[name].whole_words)
    return attrs.evolve(vocabulary, pre=next(iter(names), None), pre_tokenizer=own)


def _prepends_space(step: Mapping[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return step.get("prepend_scheme") != "never" and bool(step.get("add_prefix_space", True))
    return bool(step["type"] == "Prepend")


def _leading_token(post_processor: dict[str, Any] | None) -> int | None:
    for step in recognising.steps(post_processor):
        match step:
            case {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": name}}, *_]}:
                return _checked_id(step["special_tokens"][name]["ids"][0])
            case {"type": "RobertaProcessing" | "BertProcessing", "cls": [_, index]}:
                return _checked_id(index)
    return None


def _checked_id(index: Any) -> int:
    if not isinstance(index, int) or not 0 <= index < _MOST_TOKENS:
        raise FormatError(f"the tokenizer has the id {index!r}, expected 0 to {_MOST_TOKENS - 1}")
    return index


def _id_count(ids: Iterable[int]) -> int:
    ordered = sorted(ids)
    return max(map(_checked_id, ordered[:1] + ordered[-1:]), default=-1) + 1


def _by_id(ids: Mapping[str, int]) -> list[bytes]:
    tokens = [b""] * _id_count(ids.values())
    for token, index in ids.items():
        tokens[index] = token.encode()
    return tokens


def _added_tokens(folder: Path, settings: Mapping[str, Any]) -> dict[int, Any]:
    added = {index: {"content": token} for token, index in _json(folder / "added_tokens.json").items()}
    return added | {int(index): entry for index, entry in settings.get("added_tokens_decoder", {}).items()}


def _with_added_tokens(vocabulary: Vocabulary, added: Mapping[int, Any]) -> Vocabulary:
    """Tokens that already have a special type keep it."""
    missing = _id_count(added) - len(vocabulary)
    tokens = [*vocabulary.tokens, *[b""] * missing]
    types = [*vocabulary.types, *[TokenType.UNUSED] * missing]
    stripping = {*vocabulary.stripping_ids, *(index for index in added if added[index].get("rstrip"))}
    for index, entry in added.items():
        if types[index] not in (TokenType.NORMAL, TokenType.UNUSED):
            continue
        tokens[index] = entry["content"].encode()
        if entry.get("special") or roles.looks_like_control(tokens[index]):
            types[index] = TokenType.UNKNOWN if index == vocabulary.unknown_id else TokenType.CONTROL
        else:
            types[index] = TokenType.USER_DEFINED
            if vocabulary.model != "gpt2":
                tokens[index] = tokens[index].replace(spelling.SPACE_MARK, b" ")
    return attrs.evolve(vocabulary, tokens=tokens, types=tuple(types), stripping_ids=frozenset(stripping))


def _with_roles(vocabulary: Vocabulary, folder: Path, settings: Mapping[str, Any]) -> Vocabulary:
    configs = [_json(folder / "generation_config.json"), _json(folder / "config.json")]
    configs.append(configs[-1].get("text_config") or {})

    def candidates(role: str, own: int | None) -> list[int]:
        """Best first. Configurations often keep a default id that is not in the vocabulary."""
        name = settings.get(f"{role}_token")
        name = name.get("content") if isinstance(name, dict) else name
        token = name.encode() if name else None
        ids: list[Any] = [vocabulary.tokens.index(token)] if token in vocabulary.tokens else []
        for value in [*(config.get(f"{role}_token_id") for config in configs), own]:
            ids += value if isinstance(value, list) else [value]
        valid = (index for index in ids if isinstance(index, int) and 0 <= index < len(vocabulary))
        return list(dict.fromkeys(valid))

    bos_id = vocabulary.bos_id
    suppressed = map(_checked_id, configs[0].get("suppress_tokens") or ())
    eos_ids = candidates("eos", vocabulary.eos_id)
    vocabulary = attrs.evolve(
        vocabulary,
        bos_id=next(iter(candidates("bos", None)), None) if bos_id is None else bos_id,
        eos_id=next(iter(eos_ids), None),
        stop_ids=tuple(eos_ids[1:]),
        suppressed_ids=tuple(index for index in suppressed if index in range(len(vocabulary))),
        chat_template=_chat_template(folder, settings, "default"),
        tool_use_template=_chat_template(folder, settings, "tool_use"),
    )
    vocabulary = vocabulary if vocabulary.definition else vocabulary.with_control_tokens()
    # An end that is an ordinary token here still ends a text, as it does once converted.
    ends = vocabulary.spelt_as(roles.ENDS).values()
    unmarked = (index for index in ends if vocabulary.types[index] == TokenType.NORMAL)
    return attrs.evolve(vocabulary, stop_ids=tuple(dict.fromkeys([*vocabulary.stop_ids, *unmarked])))


def _chat_template(folder: Path, settings: Mapping[str, Any], name: str) -> str | None:
    if (folder / _TEMPLATE_FILES[name]).is_file():
        return read_text(folder / _TEMPLATE_FILES[name])
    given = settings.get("chat_template")
    if isinstance(given, list):
        given = {entry["name"]: entry["template"] for entry in given}
    template = (given if isinstance(given, dict) else {"default": given}).get(name)
    return template if isinstance(template, str) else None
