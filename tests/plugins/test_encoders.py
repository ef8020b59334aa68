"""Each family of encoders against transformers and llama.cpp."""

import json
import shutil

import pytest
from support.encoders import CONFIGS
from support.models import random_ids

import framework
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
    from framework.runtime.start import kernel_sets

    reference = random_checkpoint(tmp_path, CONFIGS[family], auto_class="AutoModel")
    ids = [2 + each % 250 for each in random_ids(555)]
    expected = reference_states(reference, ids)
    for kernels in kernel_sets():
        with framework.load(tmp_path, kernels=kernels, threads=1) as model:
            assert relative_error(final_states(model, ids), expected) < (5e-3 if kernels == "ggml" else 1e-4)
