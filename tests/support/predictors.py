"""Random models with predictors, transformers' guesses for them, and a record of ours."""

import functools
import json

import attrs
import numpy as np
import torch
import transformers
from transformers.modeling_layers import MtpLayer

from support.families import edit_tensors, random_gemma4
from support.models import edit_config, random_checkpoint, write_byte_tokenizer

_QWEN_NAMES = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}


def _randomise(module):
    for name, each in module.named_parameters():
        if each.ndim > 1:
            each.normal_(0, 1.5 * each.shape[-1] ** -0.5)
        else:
            each.normal_(float(each.mean()), 0.2)
        if "q_norm" in name:
            each /= 6  # nothing else scales Gemma's scores


def _remembering(guessing):
    return functools.cache(lambda tokens, guesses: np.array([*guessing(list(tokens), list(guesses))]))


@torch.no_grad()
def with_predictor(folder, config):
    """Makes the last layer a predictor. Returns what gives transformers' logits for a text and guesses."""
    model = random_checkpoint(folder, config)
    decoder, last = model.model, config["num_hidden_layers"] - 1
    layer = MtpLayer(model.config, lambda *_: torch.nn.Identity(), type(decoder.norm), last)
    _randomise(layer)
    own, is_qwen = dict(layer.state_dict()), "qwen" in config["model_type"]
    layer.mtp_block, decoder.layers = decoder.layers[last], decoder.layers[:last]

    def publish(tensors):
        block = f"model.layers.{last}."
        if is_qwen:
            names = {f"{ours}.weight": f"mtp.{theirs}.weight" for ours, theirs in _QWEN_NAMES.items()}
            tensors |= {names.get(name, "mtp.norm.weight"): each for name, each in own.items()}
            return {name.replace(block, "mtp.layers.0."): each for name, each in tensors.items()}
        own["embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
        own["shared_head.head.weight"] = tensors["lm_head.weight"].clone()
        return tensors | {block + name.replace("post_", "shared_head."): each for name, each in own.items()}

    edit_tensors(folder, publish)
    saved = json.loads((folder / "config.json").read_text())
    lists = {key: saved[key][:last] for key in ("layer_types", "mlp_layer_types") if key in saved}
    count = {"mtp_num_hidden_layers" if is_qwen else "num_nextn_predict_layers": 1}
    edit_config(folder, num_hidden_layers=last, **lists, **count)

    @torch.no_grad()
    def guessing(tokens, guesses):
        states = decoder(torch.tensor([tokens[:-1]]), use_cache=False).last_hidden_state
        for count in range(len(guesses) + 1):
            embeddings = decoder.embed_tokens(torch.tensor([tokens[1:] + guesses[:count]]))
            positions = torch.arange(1, len(tokens) + count)[None]
            axes = positions.expand(3, 1, -1) if "qwen3_5" in config["model_type"] else positions
            mask = torch.full((positions.numel(),) * 2, -torch.inf).triu(1)[None, None]
            own = layer(embeddings, states, decoder.rotary_emb(embeddings, axes), mask, positions, None)
            states = torch.cat([states, own[:, -1:]], 1)
            yield model.lm_head(own[0, -1]).numpy()

    return _remembering(guessing)


@torch.no_grad()
def with_assistant(folder, config, **changes):
    """Likewise for a Gemma 4, whose assistant goes beside its folder."""
    decoder, home = random_gemma4(folder, config).model, folder.with_name(f"{folder.name}-assistant")
    text = config | {
        "hidden_size": 64,
        "num_hidden_layers": 3,
        "num_kv_shared_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "final_logit_softcapping": None,
        **dict.fromkeys(("hidden_size_per_layer_input", "vocab_size_per_layer_input"), 0),
        **dict.fromkeys(("enable_moe_block", "use_double_wide_mlp"), False),
    }
    settings = transformers.AutoConfig.for_model(
        config["model_type"].replace("_text", "_assistant"),
        text_config=text,
        backbone_hidden_size=config["hidden_size"],
        **changes,
    )
    assistant = transformers.AutoModelForCausalLM.from_config(settings, attn_implementation="eager").eval()
    _randomise(assistant)
    for layer in assistant.model.layers:
        layer.layer_scalar.uniform_(0.5, 1.5)
    assistant.save_pretrained(home)
    write_byte_tokenizer(home)
    assistant.config.use_ordered_embeddings = False  # the clusters only rule out tokens

    @torch.no_grad()
    def guessing(tokens, guesses):
        read = decoder(torch.tensor([tokens[:-1]]), use_cache=False, return_shared_kv_states=True)
        state, caches = read.last_hidden_state[:, -1:], dict(read.shared_kv_states)
        # As its cache holds them while it generates.
        window = [each[:, :, -config["sliding_window"] :] for each in caches["sliding_attention"]]
        for token in tokens[-1], *guesses:
            result = assistant(
                inputs_embeds=torch.cat([decoder.embed_tokens(torch.tensor([[token]])), state], -1),
                position_ids=torch.tensor([[len(tokens) - 1]]),
                shared_kv_states=caches | {"sliding_attention": window},
            )
            state = result.last_hidden_state
            yield result.logits[0, 0].numpy()

    return _remembering(guessing)


@attrs.define
class Round:
    tokens: list
    guesses: list = attrs.Factory(list)
    logits: list = attrs.Factory(list)


def record_rounds(model, texts=()):
    """A list that gains each round of the predictor. Two guesses in three are made to follow `texts`."""
    draft, rounds = model.runner.drafts.own, []
    following = {tuple(text[i - 2 : i]): text[i] for text in texts for i in range(2, len(text))}

    class Recording(draft.follow):
        def begin(self, context, tokens, logits):
            super().begin(context, tokens, logits)
            rounds.append(Round(list(tokens)))
            self.note(logits)

        def advance(self, token, logits):
            super().advance(token, logits)
            rounds[-1].guesses.append(token)
            self.note(logits)

        def note(self, logits):
            rounds[-1].logits.append(np.array(logits[0]))
            if (right := following.get(tuple((rounds[-1].tokens + rounds[-1].guesses)[-2:]), 0)) % 3:
                logits[0, right] = 100

    draft.follow = Recording
    return rounds
