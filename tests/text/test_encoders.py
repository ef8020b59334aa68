"""WordPiece, Unigram and the framing of texts, against `tokenizers` and llama.cpp."""

import functools
import json
import lzma
import random
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, processors

import framework
from framework.errors import FormatError, OptionError, UnsupportedError
from framework.formats.gguf_writer import header

# llama.cpp cuts a line of its log inside a character, which its Python binding cannot decode.
pytestmark = pytest.mark.filterwarnings("ignore:.*llama_log_callback:pytest.PytestUnraisableExceptionWarning")

VECTORS = Path(__file__).parents[2].parent / "shared/modern/tokenizers"
MINILM, MPNET = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"
CASED, ROBERTA = "google-bert/bert-base-cased", "FacebookAI/roberta-base"
XLMR = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

WORDS = "the The THE tokenisation don't café ÉCOLE naïve привет Мир 你好，世界。 カ 🦙 ﬁ ½ Ａ ß"  # noqa: RUF001
SIGNS = "1 23 3.14 , ... !? ( $ _ # ##"
COMMON = [*WORDS.split(), *SIGNS.split(), *[" "] * 20, "  ", "\t", "\n", "\r\n", "\xa0", "\u3000"]
# On these llama.cpp departs from the checkpoints' tokenizers, or they from SentencePiece.
RARE = ["안녕", "नमस्ते", "が", "e\u0301", "İ", "ΣΑΣ", "\u200d", "\0", "\x1c", "\x85", "\ufffd", "▁", "a" * 101]


def sample(seed, parts, count=150):
    generator = random.Random(seed)
    return ["".join(generator.choices(parts, k=generator.randrange(25))) for _ in range(count)]


def write(path, tokenizer, changes=()):
    general = {"general.architecture": "bert", "bert.attention.causal": False}
    keys = tokenizer.vocabulary.to_gguf(len(tokenizer) + 3)
    keys |= {f"tokenizer.ggml.{key}": value for key, value in dict(changes).items()}
    path.write_bytes(header(general | {key: keys[key] for key in keys if keys[key] is not None}, {}))
    return path


def llama_cpp_ids(path, texts):
    llama_cpp = pytest.importorskip("llama_cpp")
    options = llama_cpp.llama_model_default_params()
    options.vocab_only = True
    model = llama_cpp._internals.LlamaModel(path_model=str(path), params=options, verbose=False)
    return [model.tokenize(text.encode(), True, False) for text in texts]


def assert_frames_alike(tokenizer, truth):
    first, second = tokenizer.encode_batch(["the café", "1 the"], add_bos=False)
    for ours, theirs in [
        (tokenizer.framed(first), truth.encode("the café")),
        (tokenizer.framed(first, second), truth.encode("the café", "1 the")),
        (tokenizer.framed([], []), truth.encode("", "")),
    ]:
        assert (ours.ids, ours.segments) == (theirs.ids, theirs.type_ids)


@pytest.fixture(scope="module")
def real(hub_folder):
    @functools.cache
    def load(name):
        truth = tokenizers.Tokenizer.from_file(str(hub_folder(name) / "tokenizer.json"))
        truth.no_padding()
        truth.no_truncation()
        return framework.load_tokenizer(hub_folder(name)), truth

    return load


@pytest.mark.parametrize("name", [MINILM, MPNET, CASED, XLMR, ROBERTA])
def test_a_checkpoint_and_its_gguf(name, real, tmp_path):
    tokenizer, truth = real(name)
    path = write(tmp_path / "converted.gguf", tokenizer)
    converted = framework.load_tokenizer(path)
    common, rare = sample(0, COMMON), sample(1, COMMON + RARE)
    expected = [truth.encode(text).ids for text in common]
    assert tokenizer.encode_batch(common) == converted.encode_batch(common) == expected
    assert llama_cpp_ids(path, common) == expected
    rare.append(" ".join(rare) * 12)
    assert tokenizer.encode_batch(rare) == [truth.encode(text).ids for text in rare]
    assert converted.encode_batch(rare) == (
        llama_cpp_ids(path, rare) if name == XLMR else tokenizer.encode_batch(rare)
    )
    for each in tokenizer, converted:
        assert_frames_alike(each, truth)
        assert each.decode(each.encode("the tokenisation of a word")) == "the tokenisation of a word"
        marks = {token.content: index for index, token in truth.get_added_tokens_decoder().items()}
        text = "a" + "a".join(marks)
        assert set(each.encode(text, add_bos=False)).isdisjoint(marks.values())
        assert each.encode(text, special=True) == truth.encode(text).ids


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (MINILM, "vocab.txt"),
        (MPNET, "vocab.txt"),
        (CASED, "vocab.txt"),
        (XLMR, "sentencepiece.bpe.model"),
        (ROBERTA, "vocab.json merges.txt"),
    ],
)
def test_a_checkpoint_without_tokenizer_json(name, files, real, hub_folder, tmp_path):
    for file in ["config.json", "tokenizer_config.json", *files.split()]:
        (tmp_path / file).symlink_to(hub_folder(name) / file)
    tokenizer, truth = framework.load_tokenizer(tmp_path), real(name)[1]
    texts = sample(2, COMMON)
    assert tokenizer.encode_batch(texts) == [truth.encode(text).ids for text in texts]
    assert len(tokenizer) == truth.get_vocab_size()
    assert_frames_alike(tokenizer, truth)


@pytest.mark.parametrize("name", [MINILM, CASED, MPNET, XLMR, ROBERTA])
def test_an_early_gguf_states_less(name, real, tmp_path):
    tokenizer, truth = real(name)
    absent = "add_bos_token add_eos_token add_sep_token normalizer.lowercase normalizer.strip_accents"
    absent += " seperator_token_id"
    early = framework.load_tokenizer(write(tmp_path / "early.gguf", tokenizer, dict.fromkeys(absent.split())))
    assert early.encode("The École") == truth.encode("The École").ids
    assert_frames_alike(early, truth)


def test_llama_cpps_vectors(tmp_path):
    if not VECTORS.is_dir():
        pytest.skip(f"the vectors are not at {VECTORS}")
    stem = "ggml-vocab-bert-bge.gguf"
    (tmp_path / stem).write_bytes(lzma.decompress((VECTORS / f"{stem}.xz").read_bytes()))
    tokenizer = framework.load_tokenizer(tmp_path / stem)
    texts = (VECTORS / f"{stem}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[*map(int, line.split())] for line in (VECTORS / f"{stem}.out").read_text().splitlines()]
    assert tokenizer.encode_batch(texts, add_bos=False) == expected
    assert tokenizer.framed([5], [6]) == ([101, 5, 102, 6, 102], [0, 0, 0, 1, 1])


def saved(pipeline, folder):
    pipeline.save(str(folder / "tokenizer.json"))
    return framework.load_tokenizer(folder / "tokenizer.json")


def small_unigram(normalizer=None):
    generator = random.Random(3)
    letters = sorted(set("".join(COMMON) + "▁</s>fiA") - set("🦙"))
    pieces = sorted({"".join(generator.choices("▁thecaf", k=3)) for _ in range(200)})
    scored = [(piece, -generator.randrange(16, 999) / 64) for piece in letters + pieces]
    pipeline = tokenizers.Tokenizer(models.Unigram([("<unk>", 0), ("<s>", 0), ("</s>", 0), *scored], 0))
    pipeline.normalizer = normalizer
    pipeline.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    pipeline.add_special_tokens(["<unk>", "<s>", "</s>"])
    pipeline.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    return pipeline


@pytest.mark.parametrize("steps", ["", "NFKC", "Nmt NFKC Lowercase", "NFKD StripAccents"])
def test_a_normaliser_becomes_a_character_map(steps, tmp_path):
    pipeline = small_unigram(normalizers.Sequence([getattr(normalizers, step)() for step in steps.split()]))
    path = write(tmp_path / "converted.gguf", saved(pipeline, tmp_path))
    texts = sample(6, [*COMMON, "e\u0301", "\uff76", "\uff76\uff9e", "\u200d", "\x85", "\U0001d400"])
    expected = [pipeline.encode(text).ids for text in texts]
    assert framework.load_tokenizer(path).encode_batch(texts) == expected == llama_cpp_ids(path, texts)


def test_added_words_are_found_and_control_tokens_stay_text(tmp_path):
    pipeline = small_unigram(normalizers.NFKC())
    pipeline.add_tokens(["tokenisation"])
    tokenizer, texts = saved(pipeline, tmp_path), sample(4, COMMON + RARE)
    assert tokenizer.encode_batch(texts) == [pipeline.encode(text).ids for text in texts]
    assert tokenizer.decode(tokenizer.encode("the </s> ＜s＞")) == "the </s> <s>"  # noqa: RUF001


@pytest.mark.parametrize(
    ("single", "pair", "add_eos"),
    [
        ("$A </s>", "$A $B:1 </s>:1", True),
        ("<s> $A </s>", "<s> $A </s> <s>:1 $B:1 </s>:1", True),
        ("<s> $A", "<s> $A <s>:1 $B:1", False),
    ],
)
def test_a_decoders_closing_token_is_only_in_the_frame(single, pair, add_eos, tmp_path):
    pipeline = small_unigram()
    pipeline.post_processor = processors.TemplateProcessing(single, pair, [("<s>", 1), ("</s>", 2)])
    tokenizer = saved(pipeline, tmp_path)
    assert_frames_alike(tokenizer, pipeline)
    path = write(tmp_path / "converted.gguf", tokenizer)
    path.write_bytes(path.read_bytes().replace(b"causal", b"casual"))
    expected = pipeline.encode("the").ids
    assert llama_cpp_ids(path, ["the"]) == [expected]
    for each in tokenizer, framework.load_tokenizer(path):
        assert each.encode("the") == expected[: len(expected) - add_eos]
        assert each.framed(each.encode("the", add_bos=False)).ids == expected


def test_word_pieces_that_gguf_cannot_hold(real, tmp_path):
    definition = json.loads(real(MINILM)[1].to_str()) | {"normalizer": {"type": "NFKC"}}
    pipeline = tokenizers.Tokenizer.from_str(json.dumps(definition))
    tokenizer, texts = saved(pipeline, tmp_path), sample(5, COMMON + RARE)
    assert tokenizer.encode_batch(texts) == [pipeline.encode(text).ids for text in texts]
    with pytest.raises(UnsupportedError, match="GGUF cannot express"):
        write(tmp_path / "converted.gguf", tokenizer)


def test_a_damaged_character_map_is_an_error(real, tmp_path):
    whole = np.frombuffer(real(XLMR)[0].vocabulary.normalizer.character_map, np.uint8)
    tokenizer = saved(small_unigram(), tmp_path)
    for size in 3, 1000, int(whole[:4].view(np.uint32)[0]) + 4:
        path = write(tmp_path / f"{size}.gguf", tokenizer, {"precompiled_charsmap": whole[:size]})
        with pytest.raises(FormatError, match="character map"):
            framework.load_tokenizer(path).encode("½")


def test_modern_bert_has_one_separator_and_no_segments(real, tmp_path):
    definition = real(ROBERTA)[1].to_str().replace('"<s>"', '"[CLS]"').replace('"</s>"', '"[SEP]"')
    pipeline = tokenizers.Tokenizer.from_str(definition)
    pipeline.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 0), ("[SEP]", 2)]
    )
    tokenizer = saved(pipeline, tmp_path)
    assert_frames_alike(tokenizer, pipeline)
    for index, changes in enumerate([{}, {"add_sep_token": True, "pre": "modern-bert"}]):
        assert_frames_alike(
            framework.load_tokenizer(write(tmp_path / f"{index}.gguf", tokenizer, changes)), pipeline
        )


def test_a_batch_is_a_sequence_of_texts(real):
    for wrong in "text", None, ["a", 1]:
        with pytest.raises(OptionError):
            real(MINILM)[0].encode_batch(wrong)
