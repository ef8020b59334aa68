"""Every family of tokenizers against llama.cpp, on vocabularies that are trained here."""

import base64
import functools
import json
import random

import gguf
import pytest
import tokenizers
from tokenizers import Regex, pre_tokenizers

import framework
from framework import plugin
from framework.errors import UnsupportedError
from framework.formats.gguf_writer import header
from framework.text import patterns, roles, spelling
from framework.text.gguf_writing import write_keys, written_name

llama_cpp = pytest.importorskip("llama_cpp")

PARTS = [
    *[
        "the",
        "The",
        "THE",
        "camelCase",
        "don't",
        "I'LL",
        "we've",
        "É",
        "é",
        "ÉCOLE",
        "café",
        "ß",
        "при",
        "Вет",
        "你好",
        "。",
        "の",
        "カ",
        "안녕",
        "नमस्ते",
        "é",
        "🦙",
        "\u200d",
        "½",
        "٣",
        "1",
        "23",
        "456",
        "78901",
        ",",
        ".",
        "...",
        "!?",
        "(",
        ")",
        "->",
        "`",
        "$",
        "_",
        "/",
        "'",
        "~",
        "\\",
    ],
    *[" "] * 12,
    *["  ", "     ", "\t", "\n", "\n", "\n\n", "\r\n", "\xa0", "\u3000", "\0"],
]
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6
BYTES = [token.decode() for token in spelling.BYTE_TOKENS]

# As the checkpoints spell them.
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
O200K = TEKKEN.replace(r"M}]+|", f"M}}]+{CONTRACTION}?|").replace(
    r"M}]*|\p{N}", rf"M}}]*{CONTRACTION}?|\p{{N}}{{1,3}}"
)
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",  # noqa: RUF001
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
POSSESSIVE = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s+"
)


def sample(seed, count=200, parts=PARTS):
    generator = random.Random(seed)
    return ["".join(generator.choices(parts, k=generator.randrange(1, 25))) for _ in range(count)]


@functools.cache
def trained(byte_level=True):
    """Trained on whole texts, so that tokens reach across every place where a word might end."""
    pipeline = tokenizers.Tokenizer(tokenizers.models.BPE())
    texts, alphabet = sample(0, 1500), []
    if byte_level:
        pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        spelt = str.maketrans(" ", "▁", "🦙\0")  # these two are left to the byte tokens
        texts = [line.translate(spelt) for text in texts for line in text.split("\n")]
        texts += ["\n" * count for count in (1, 2, 3)] * 50
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, show_progress=False)
    pipeline.train_from_iterator(texts, trainer)
    model = json.loads(pipeline.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(merge) for merge in model["merges"]]


def write(path, model="gpt2", pre=None, added=(), name="test", **ids):
    tokens, merges = trained(model == "gpt2" and pre not in patterns.LINE_NAMES)
    # No merge makes "Vet", which shows whether whole words are taken.
    typed = [("<bos>", CONTROL), ("<stop>", CONTROL), *((token, NORMAL) for token in [*tokens, "Vet"])]
    typed += [*((token, BYTE) for token in BYTES if "▁" in tokens), *added]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_tokenizer_model(model)
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list([token for token, _ in typed])
    writer.add_token_types([kind for _, kind in typed])
    writer.add_token_scores([-float(index) for index in range(len(typed))])
    writer.add_token_merges([" ".join(merge) for merge in merges])
    for role, index in ({"bos": 0, "eos": 1} | ids).items():
        writer.add_uint32(f"tokenizer.ggml.{role}_token_id", index)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def convert(tokenizer, path):
    vocabulary = tokenizer.vocabulary
    general = {"general.architecture": "llama", "general.name": written_name("test", vocabulary)}
    path.write_bytes(header(general | write_keys(vocabulary, len(vocabulary) + 3), {}))
    return path


class Peer:
    def __init__(self, path):
        options = llama_cpp.llama_model_default_params()
        options.vocab_only = True
        self.model = llama_cpp._internals.LlamaModel(path_model=str(path), params=options, verbose=False)

    def encode(self, text, special=True):
        return self.model.tokenize(text.encode(), True, special)

    def ends(self):
        ids = range(self.model.n_vocab())
        return {index for index in ids if llama_cpp.llama_vocab_is_eog(self.model.vocab, index)}


def assert_same(tokenizer, path, texts):
    peer = Peer(path)
    for text in texts:
        assert tokenizer.encode(text, special=True) == peer.encode(text), text[:200]
    assert tokenizer.stop_ids == peer.ends()


@pytest.mark.parametrize("pre", [*patterns.PRE_TOKENIZERS, *patterns.LINE_NAMES])
def test_every_name_gives_llama_cpps_ids(pre, tmp_path):
    path = write(tmp_path / "vocabulary.gguf", pre=pre)
    tokenizer, texts = framework.load_tokenizer(path), sample(1, 120)
    assert_same(tokenizer, path, [*texts, "Vet", "".join(texts) * 3])
    assert all(tokenizer.decode(tokenizer.encode(text)) == text for text in texts)


def test_gemma4(tmp_path):
    added = [
        ("\n" * 5, NORMAL),
        ("</s>", USER_DEFINED),
        ("<|tool_response>", USER_DEFINED),
        ("<turn|>", CONTROL),
    ]
    path = write(tmp_path / "vocabulary.gguf", "gemma4", added=added)
    tokenizer = framework.load_tokenizer(path)
    assert_same(tokenizer, path, sample(2, parts=[*PARTS, *(token for token, _ in added)]))
    assert_same(tokenizer, convert(tokenizer, tmp_path / "again.gguf"), sample(3))


def test_phi3s_added_tokens_swallow_white_space(tmp_path):
    added = [(token, CONTROL) for token in ("<unk>", "<s>", "</s>", "<|endoftext|>", "<|user|>", "<|end|>")]
    path = write(
        tmp_path / "vocabulary.gguf", "llama", added=[*added, ("<b>", USER_DEFINED)], name="Phi-3 Mini"
    )
    tokenizer, texts = framework.load_tokenizer(path), sample(4, parts=[*PARTS, "<b>", *dict(added)])
    assert tokenizer.encode("<|user|>\n a", special=True) == tokenizer.encode("<|user|>a", special=True)
    assert_same(tokenizer, path, texts)
    assert_same(tokenizer, convert(tokenizer, tmp_path / "again.gguf"), texts)


@pytest.mark.parametrize(
    "tokens",
    [
        *([token.decode()] for token in sorted(roles.ENDS_IN_LLAMA_CPP | roles.FILL_IN_MARKS)),
        ["<|end|>", "<|return|>", "<|call|>"],
        ["<|end|>", "<|calls|>", "<|flush|>"],
        ["<|end|>", "<|call|>"],
        ["</s>", "<|tool_response>", "<turn|>"],
    ],
    ids=" ".join,
)
def test_ends_are_llama_cpps(tokens, tmp_path):
    path = write(tmp_path / "vocabulary.gguf", pre="qwen2", added=[(token, NORMAL) for token in tokens])
    assert_same(framework.load_tokenizer(path), path, ["a" + "b".join(tokens)])


def test_ends_that_keys_name(tmp_path):
    path = write(tmp_path / "vocabulary.gguf", pre="qwen2", eot=5, eom=6, fim_pad=7, fim_rep=8, fim_sep=9)
    tokenizer = framework.load_tokenizer(path)
    assert tokenizer.stop_ids == Peer(path).ends() == {1, 5, 6, 7, 8, 9}
    assert (
        framework.load_tokenizer(convert(tokenizer, tmp_path / "again.gguf")).stop_ids == tokenizer.stop_ids
    )


def test_a_user_cannot_type_gpt_oss_marks(tmp_path):
    marks = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"]
    path = write(tmp_path / "vocabulary.gguf", pre="gpt-4o", added=[(mark, CONTROL) for mark in marks])
    tokenizer = framework.load_tokenizer(path)
    assert_same(tokenizer, path, ["a".join(marks)])
    assert not {*tokenizer.encode("".join(marks))} & {*map(tokenizer.token_id, marks)}


def checkpoint(folder, splits, whole_words=False, removed=False, extra=()):
    """With tokens that merging reaches, as in a vocabulary that was trained on these words."""
    pipeline = tokenizers.Tokenizer(tokenizers.models.BPE())
    behaviour = {"behavior": "removed", "invert": True} if removed else {"behavior": "isolated"}
    steps = [pre_tokenizers.Split(Regex(split), **behaviour) for split in splits]
    respell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pipeline.pre_tokenizer = pre_tokenizers.Sequence([*steps, respell])
    tokens, merges = trained()
    ids = {token: index for index, token in enumerate([*tokens, *extra])}
    pipeline.model = tokenizers.models.BPE(ids, merges, ignore_merges=whole_words)
    pipeline.add_special_tokens(["<|endoftext|>"])
    pipeline.add_tokens(["<think>", "<|User|>"])
    pipeline.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|endoftext|>"}')
    return pipeline


# llama.cpp's patterns know the case of ASCII letters only.
ASCII_CASED = [
    part for part in PARTS if part.isascii() or (part.lower() == part.upper() and part[0].isalpha())
]


@pytest.mark.parametrize(
    ("name", "splits", "options"),
    [
        ("qwen2", [QWEN2], {}),
        ("qwen35", [QWEN35], {}),
        ("llama-bpe", [LLAMA3], {"whole_words": True, "extra": ["Vet"]}),
        ("dbrx", [LLAMA3], {"removed": True}),
        ("dbrx", [POSSESSIVE], {}),
        ("tekken", [TEKKEN], {"whole_words": True}),
        ("gpt-4o", [O200K], {"removed": True}),
        ("gpt-4o", [O200K], {"whole_words": True}),
        ("granite-embed-multi-97m", [O200K], {"whole_words": True, "extra": ["Vet"]}),
        ("deepseek-v3", DEEPSEEK3, {}),
    ],
)
def test_checkpoints_convert(name, splits, options, tmp_path):
    truth = checkpoint(tmp_path, splits, **options)
    tokenizer = framework.load_tokenizer(tmp_path / "tokenizer.json")
    for text in [*sample(5), "".join(sample(5)) * 12]:
        assert tokenizer.encode(text) == truth.encode(text).ids
    path = convert(tokenizer, tmp_path / "converted.gguf")
    assert framework.load_tokenizer(path).vocabulary.pre == name
    parts = PARTS if "Lu" not in splits[0] else ASCII_CASED
    assert_same(tokenizer, path, ["Vet", *sample(6, parts=[*parts, "<think>", "<|User|>", "<|endoftext|>"])])


def test_a_mark_that_is_not_called_special_is_a_control_token(tmp_path):
    truth = checkpoint(tmp_path, [QWEN2])
    tokenizer = framework.load_tokenizer(tmp_path / "tokenizer.json")
    assert tokenizer.encode("<think><|User|>", special=True) == truth.encode("<think><|User|>").ids
    assert truth.token_to_id("<|User|>") not in tokenizer.encode("a<|User|>")


@pytest.mark.parametrize(
    ("splits", "options"),
    [([LLAMA3.replace("{1,3}", "{1,2}")], {}), ([QWEN2], {"whole_words": True, "extra": ["Vet"]})],
)
def test_what_gguf_cannot_name_is_not_converted(splits, options, tmp_path):
    checkpoint(tmp_path, splits, **options)
    with pytest.raises(UnsupportedError, match=r"tokenizer\.ggml\.pre"):
        convert(framework.load_tokenizer(tmp_path / "tokenizer.json"), tmp_path / "converted.gguf")


@pytest.mark.parametrize(("mark", "model"), [("<turn|>", "gemma4"), ("<end_of_turn>", "llama")])
def test_gemmas_checkpoints_convert(mark, model, tmp_path):
    tokens, merges = trained(byte_level=False)
    if model == "llama":  # as from SentencePiece, where any two tokens that make a third may join
        known = set(tokens)
        splits = ((token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token)))
        merges = [split for split in splits if known.issuperset(split)]
    ids = {token: index for index, token in enumerate(["<unk>", "<bos>", "<eos>", *BYTES, *tokens])}
    truth = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    truth.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    truth.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    truth.add_special_tokens(["<unk>", "<bos>", "<eos>", mark])
    truth.post_processor = tokenizers.processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    truth.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"text_config": {"eos_token_id": 2}}')
    tokenizer = framework.load_tokenizer(tmp_path / "tokenizer.json")
    assert tokenizer.vocabulary.model == model
    # SentencePiece breaks a tie between two ways to make one token differently from a list of merges.
    parts = [part for part in PARTS if model == "gemma4" or not part.isspace() or part == "\n"]
    texts = sample(7, parts=[*parts, mark])
    for text in [*texts, "".join(texts) * 12]:
        assert tokenizer.encode(text, special=True) == truth.encode(text).ids
    assert_same(tokenizer, convert(tokenizer, tmp_path / "converted.gguf"), texts)


def ranks():
    return [base64.b64encode(spelling.from_byte_level(token.encode())).decode() for token in trained()[0]]


def test_tekken_json(tmp_path):
    config = {"pattern": TEKKEN, "default_vocab_size": 2000, "default_num_special_tokens": 30}
    entries = [{"rank": rank, "token_bytes": token} for rank, token in enumerate(ranks())]
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": entries}))
    tokenizer = framework.load_tokenizer(tmp_path / "tekken.json")
    assert len(tokenizer) == 2000
    assert tokenizer.encode("[INST]!", special=True) == [1, 3, 30]
    assert_same(tokenizer, convert(tokenizer, tmp_path / "converted.gguf"), ["The camelCase 123, don't\n"])


def test_tiktoken_model(tmp_path):
    lines = [f"{token} {rank}\n" for rank, token in enumerate(ranks())]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    added = {len(lines) + 1: {"content": "[EOS]", "special": True}}
    settings = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added, "eos_token": "[EOS]"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer = framework.load_tokenizer(tmp_path / "tiktoken.model")
    assert tokenizer.encode("camelCase你好") == [*tokenizer.encode("camel"), *tokenizer.encode("Case你好")]
    assert_same(tokenizer, convert(tokenizer, tmp_path / "converted.gguf"), ["The你好 don't 1234[EOS]"])


def test_a_plugin_adds_a_pre_tokenizer(tmp_path):
    viking = [" ?[^(\\s|.,!?…。，、।۔،)]+", r"\p{N}"]  # noqa: RUF001

    class Viking:
        @plugin.hookimpl
        def pre_tokenizers(self):
            return {"viking": plugin.PreTokenizer(viking), "first": plugin.PreTokenizer(".", add_bos=True)}

    registry = framework.Registry()
    registry.register(Viking(), "viking")
    path = write(tmp_path / "vocabulary.gguf", pre="viking")
    with pytest.raises(UnsupportedError, match=r"'viking'.*pre_tokenizers hook"):
        framework.load_tokenizer(path)
    assert_same(framework.load_tokenizer(path, registry=registry), path, sample(8))
    assert framework.load_tokenizer(write(tmp_path / "b.gguf", pre="first"), registry=registry).encode(
        ""
    ) == [0]
    checkpoint(tmp_path, viking)
    assert framework.load_tokenizer(tmp_path / "tokenizer.json", registry=registry).vocabulary.pre == "viking"
