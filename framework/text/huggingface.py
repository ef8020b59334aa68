"""Reads the vocabulary of a Hugging Face checkpoint."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from framework.errors import Error, FormatError, NotFoundError, UnsupportedError
from framework.text import normalising, ranked, recognising, roles, sentencepiece, spelling
from framework.text.framing import Framing, read_post_processor
from framework.text.patterns import PRE_TOKENIZERS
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
_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration")
_FAIRSEQ_CLASSES = re.compile("XLMRoberta|PreTrained|TokenizersBackend|None")
_PRE_BY_CLASS = {"Qwen2Tokenizer": "qwen2", "Qwen3_5Tokenizer": "qwen35"}
_MOST_TOKENS = 1 << 22
_ADDED_TOKEN_SCORE = -1000.0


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
    own = next(filter(Path.is_file, (folder / name for name in VOCABULARY_FILES)), None)
    tokenizer_class = str(settings.get("tokenizer_class")).removesuffix("Fast")
    if not file and own and own.name == "vocab.json":
        vocabulary = _from_merges(own, tokenizer_class, settings)
    elif not (file := file or own):
        raise NotFoundError(f"{folder} has no {', no '.join(VOCABULARY_FILES)}")
    elif file.suffix == ".json":
        return _from_json(file)
    elif file.name == "tiktoken.model":
        vocabulary = ranked.from_tiktoken(read_text(file), tokenizer_class)
    elif file.suffix == ".txt":
        vocabulary = _from_word_list(file, tokenizer_class, settings)
    else:
        vocabulary = sentencepiece.read_model(file.read_bytes(), file.name)
        if file.name == _FAIRSEQ_FILE and vocabulary.model == "t5":
            if not _FAIRSEQ_CLASSES.match(tokenizer_class):
                raise UnsupportedError(
                    f"{file.name} does not say how {tokenizer_class} numbers tokens; supply a tokenizer.json"
                )
            vocabulary = sentencepiece.in_fairseq_order(vocabulary)
    return attrs.evolve(vocabulary, add_bos=bool(settings.get("add_bos_token", vocabulary.add_bos)))


def _named_token(settings: Mapping[str, Any], role: str, default: str = "") -> bytes:
    name = settings.get(f"{role}_token")
    return str((name.get("content") if isinstance(name, dict) else name) or default).encode()


def _from_merges(path: Path, tokenizer_class: str, settings: Mapping[str, Any]) -> Vocabulary:
    lines = read_text(path.with_name("merges.txt")).split("\n")
    vocabulary = Vocabulary(
        model="gpt2",
        tokens=_by_id(_json(path)),
        merges=[line.encode() for line in lines if line and not line.startswith("#version")],
        pre=_PRE_BY_CLASS.get(tokenizer_class, "gpt-2"),
    )
    if vocabulary.tokens[:4] != (b"<s>", b"<pad>", b"</s>", b"<unk>") or _generates(path.parent):
        return vocabulary
    return _with_separator(vocabulary, settings, "<s> </s> <unk> <pad> <mask>")


def _from_word_list(path: Path, tokenizer_class: str, settings: Mapping[str, Any]) -> Vocabulary:
    if (
        settings.get("never_split")
        or not settings.get("do_basic_tokenize", True)
        or "word_tokenizer_type" in settings
    ):
        raise UnsupportedError(
            f"{tokenizer_class} is set to find words otherwise than BERT; supply a tokenizer.json"
        )
    tokens = read_text(path).encode().removesuffix(b"\n").split(b"\n")
    ids = {token: index for index, token in enumerate(tokens)}  # of repeats, transformers takes the last
    vocabulary = Vocabulary(
        model="bert",
        tokens=[token if ids[token] == index else b"" for index, token in enumerate(tokens)],
        normalizer=normalising.bert_normalizer(
            settings.get("do_lower_case", True),
            settings.get("strip_accents"),
            settings.get("tokenize_chinese_chars", True),
        ),
        add_space_prefix=True,
    )
    usual = "<s> </s> [UNK] <pad> <mask>" if tokens[0] == b"<s>" else "[CLS] [SEP] [UNK] [PAD] [MASK]"
    vocabulary = _with_separator(vocabulary, settings, usual)
    kinds = zip(vocabulary.tokens, vocabulary.types, strict=True)
    return attrs.evolve(
        vocabulary,
        tokens=[
            spelling.from_word_piece(token) if kind == TokenType.NORMAL else token for token, kind in kinds
        ],
    )


def _with_separator(vocabulary: Vocabulary, settings: Mapping[str, Any], usual: str) -> Vocabulary:
    """An encoder's special tokens, for the files from before tokenizer.json."""
    named = zip(("cls", "sep", "unk", "pad", "mask"), usual.split(), strict=True)
    opening, separator, unknown, *_ = names = [
        _named_token(settings, role, default) for role, default in named
    ]
    ids = vocabulary.tokens.find(names)
    for name in (name for name in (opening, separator, unknown) if name not in ids):
        raise FormatError(f"the vocabulary lacks the token {name.decode()}")
    return attrs.evolve(
        vocabulary.with_type(TokenType.CONTROL, ids.values()),
        bos_id=ids[opening],
        eos_id=ids[separator],
        unknown_id=ids[unknown],
        add_bos=True,
        framing=Framing.by_separator(ids[separator], is_doubled=separator == b"</s>"),
    )


def _from_json(path: Path) -> Vocabulary:
    text = read_text(path)
    definition = _parse(text, path)
    if "config" in definition and "vocab" in definition:
        return ranked.from_tekken(definition)
    if "model" not in definition:
        raise FormatError(f"{path} is not a tokenizer.json; give that file, or its folder")
    is_word_piece = "max_input_chars_per_word" in definition["model"]  # early files state no type
    vocabulary = _word_pieces(definition) if is_word_piece else _pieces(definition, path)
    vocabulary = _with_added_tokens(
        vocabulary, {entry["id"]: entry for entry in definition.get("added_tokens", ())}
    )
    # Gemma 4's file has the shape of Gemma 3's, but GGUF has another model for it.
    if (
        vocabulary.model == "llama"
        and vocabulary.merges
        and not vocabulary.add_space_prefix
        and b"<turn|>" in vocabulary.tokens
    ):
        vocabulary = attrs.evolve(vocabulary, model="gemma4", pre="gemma4")
    bos_id, framing = read_post_processor(recognising.steps(definition.get("post_processor")))
    is_plain_bert = (
        is_word_piece
        and vocabulary.normalizer
        and definition["model"]["max_input_chars_per_word"] == 100
        and TokenType.USER_DEFINED not in vocabulary.types
    )
    return attrs.evolve(
        vocabulary,
        bos_id=bos_id,
        add_bos=bos_id is not None,
        framing=framing,
        definition=None if is_plain_bert else text,  # ours gives the same ids, and sooner
    )


def _word_pieces(definition: dict[str, Any]) -> Vocabulary:
    model = definition["model"]
    continuation = model["continuing_subword_prefix"].encode()
    return Vocabulary(
        model="bert",
        tokens=[spelling.from_word_piece(token, continuation) for token in _by_id(model["vocab"])],
        normalizer=normalising.of_word_piece(definition) if continuation else None,
        unknown_id=model["vocab"].get(model["unk_token"]),
        add_space_prefix=True,
    )


def _pieces(definition: dict[str, Any], path: Path) -> Vocabulary:
    """BPE or Unigram, spelt in bytes or as SentencePiece spells."""
    model = definition["model"]
    stages = [definition.get(stage) for stage in ("normalizer", "pre_tokenizer", "decoder")]
    steps = [step for stage in stages for step in recognising.steps(stage)]
    kinds = {step["type"] for step in steps}
    is_byte_level = "ByteLevel" in kinds
    if not is_byte_level and not kinds & {"Metaspace", "ByteFallback", "Replace"}:
        raise UnsupportedError(
            f"{path} is a {model.get('type')} tokenizer, and not byte-level, SentencePiece or WordPiece"
        )
    entries = model["vocab"]
    is_scored = isinstance(entries, list)
    tokens = [token.encode() for token, _ in entries] if is_scored else _by_id(entries)
    byte_tokens = spelling.BYTE_TOKENS if model.get("byte_fallback") else ()
    vocabulary = Vocabulary(
        model="gpt2" if is_byte_level else "llama",
        tokens=tokens,
        merges=(
            (each if isinstance(each, str) else " ".join(each)).encode() for each in model.get("merges", ())
        ),
        unknown_id=model.get("unk_id") if is_scored else entries.get(model.get("unk_token")),
        add_space_prefix=not is_byte_level and any(map(_prepends_space, steps)),
    )
    vocabulary = vocabulary.with_type(TokenType.BYTE, vocabulary.tokens.find(byte_tokens).values())
    if is_byte_level:
        return _with_pre(vocabulary, definition)
    if is_scored and not byte_tokens and vocabulary.unknown_id is not None:
        scores = [score for _, score in entries]
        return attrs.evolve(
            vocabulary, model="t5", scores=scores, normalizer=normalising.of_unigram(definition)
        )
    return vocabulary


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
    if not added:
        return vocabulary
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
    scores = vocabulary.scores and [*vocabulary.scores, *[_ADDED_TOKEN_SCORE] * missing]
    return attrs.evolve(
        vocabulary, tokens=tokens, types=types, scores=scores, stripping_ids=frozenset(stripping)
    )


def _with_roles(vocabulary: Vocabulary, folder: Path, settings: Mapping[str, Any]) -> Vocabulary:
    configs = [_json(folder / "generation_config.json"), _json(folder / "config.json")]
    configs.append(configs[-1].get("text_config") or {})

    def candidates(role: str, own: int | None) -> list[int]:
        """Best first. Configurations often keep a default id that is not in the vocabulary."""
        ids: list[Any] = [*vocabulary.tokens.find([_named_token(settings, role)]).values()]
        for value in [*(config.get(f"{role}_token_id") for config in configs), own]:
            ids += value if isinstance(value, list) else [value]
        valid = (index for index in ids if isinstance(index, int) and 0 <= index < len(vocabulary))
        return list(dict.fromkeys(valid))

    bos_id = vocabulary.bos_id
    suppressed = map(_checked_id, configs[0].get("suppress_tokens") or ())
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
        closes_texts=separates and not _generates(folder),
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


def _generates(folder: Path) -> bool:
    return bool(_GENERATES.search(str(_json(folder / "config.json").get("architectures"))))


def _chat_template(folder: Path, settings: Mapping[str, Any], name: str) -> str | None:
    if (folder / _TEMPLATE_FILES[name]).is_file():
        return read_text(folder / _TEMPLATE_FILES[name])
    given = settings.get("chat_template")
    if isinstance(given, list):
        given = {entry["name"]: entry["template"] for entry in given}
    template = (given if isinstance(given, dict) else {"default": given}).get(name)
    return template if isinstance(template, str) else None
