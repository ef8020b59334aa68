"""Each family of encoders against transformers and llama.cpp."""

import json
import random
import shutil
import types

import attrs
import pytest
from ggml_framework_gemma import GEMMA3
from support.encoders import CONFIGS
from support.models import edit_config, random_ids, small_config

import framework
from framework import plugin
from framework.loading import pooling
from framework.runtime.start import kernel_sets
from framework.testing import EncoderConformance, random_checkpoint, reference_states, relative_error
from framework.testing.divergence import final_states


class TestBert(EncoderConformance):
    config = CONFIGS["bert"]


class TestRoberta(EncoderConformance):
    config = CONFIGS["roberta"]

    @pytest.fixture
    def ids(self):
        return [2 + each % 250 for each in random_ids(70)]  # transformers gives its padding token no position


class TestMpnet(TestRoberta):
    config = CONFIGS["mpnet"]


class TestDistilbert(EncoderConformance):
    config = CONFIGS["distilbert"]


class TestNomicBert(EncoderConformance):
    config = CONFIGS["nomic_bert"]

    def write_checkpoint(self, folder):
        """With only the keys of the published configs."""
        reference = super().write_checkpoint(folder)
        published = {
            "model_type": "nomic_bert",
            "architectures": ["NomicBertModel"],
            "vocab_size": 300,
            "n_embd": 128,
            "n_inner": 160,
            "n_layer": 2,
            "n_head": 4,
            "n_positions": 8192,
            "max_trained_positions": 2048,
            "type_vocab_size": 2,
            "activation_function": "swiglu",
            "layer_norm_epsilon": 1e-12,
            "rotary_emb_base": 1000,
            "rotary_emb_fraction": 1.0,
            "rotary_emb_scale_base": None,
            **dict.fromkeys(("causal", "prenorm", "rotary_emb_interleaved"), False),
            **dict.fromkeys(("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False),
        }
        (folder / "config.json").write_text(json.dumps(published))
        return reference

    def write_gguf(self, folder, path):
        copy = shutil.copytree(folder, path.with_name("for-llama-cpp"))
        (copy / "tokenizer.json").write_text('{"model": {"type": "WordPiece"}}')  # all that it looks at
        # It takes transformers' defaults for the sizes, which are those of the published models.
        (copy / "config.json").write_text(
            json.dumps(json.loads((copy / "config.json").read_text()) | self.config)
        )
        return super().write_gguf(copy, path)


class TestModernBert(EncoderConformance):
    config = CONFIGS["modernbert"]


class TestEmbeddingGemma(EncoderConformance):
    config = CONFIGS["gemma"]


@pytest.mark.parametrize("family", CONFIGS)
def test_a_long_text_on_every_set_of_kernels(family, tmp_path):
    """Past a block of keys, a block of the stock form's queries, and MPNet's longest distance."""
    reference = random_checkpoint(tmp_path, CONFIGS[family], auto_class="AutoModel")
    ids = [2 + each % 250 for each in random_ids(555)]
    expected = reference_states(reference, ids)
    for kernels in kernel_sets():
        with framework.load(tmp_path, kernels=kernels, threads=1) as model:
            assert relative_error(final_states(model, ids), expected) < (5e-3 if kernels == "ggml" else 1e-4)


ODD = [None, 0, -1, 1, 2**31 - 1, 10**400, 1e39, 0.5, True, "x", [], [0], ["x"] * 2, {}, {"a": {}}]


@pytest.mark.parametrize("family", ["nomic_bert", "modernbert"])
def test_no_odd_setting_is_a_bug(family, tmp_path):
    def expect_no_bug(**options):
        try:
            with framework.load(tmp_path, threads=1, **options) as model:
                model.rerank("a", ["b"]) if model.info.task == "rerank" else model.embed(["a"])
        except framework.Error as error:
            assert not isinstance(error, framework.PluginError), options

    config = CONFIGS[family] | {"id2label": {"0": "LABEL_0"}}
    random_checkpoint(tmp_path, config, auto_class="AutoModelForSequenceClassification")
    rng, stated = random.Random(0), framework.sniff(tmp_path)
    own = [key for key in stated.metadata if key.startswith(stated.architecture)]
    for key in *own, *pooling.KEYS:
        for odd in rng.sample(ODD, 3):
            expect_no_bug(overrides={key: odd})
    sound = json.loads((tmp_path / "config.json").read_text())
    for key in sound:
        for odd in rng.sample(ODD, 2):
            edit_config(tmp_path, **sound | {key: odd})
            expect_no_bug()


def test_an_encoder_that_does_not_say_so_is_refused(tmp_path):
    def describe(checkpoint):
        blueprint = GEMMA3.describe(checkpoint)
        return attrs.evolve(blueprint, settings={**blueprint.settings, "is_encoder": 1})

    architectures, read_model = plugin.standard_hooks(attrs.evolve(GEMMA3, describe=describe))
    mine, registry = types.ModuleType("mine"), framework.Registry()
    vars(mine).update(architectures=architectures, read_model=read_model)
    registry.register(mine, "mine")
    random_checkpoint(tmp_path, small_config("gemma3_text"))
    with pytest.raises(framework.PluginError, match="must say is_encoder=True"):
        framework.load(tmp_path, registry=registry)
