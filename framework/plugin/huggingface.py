"""Reads a Hugging Face checkpoint in GGUF's terms, by a plugin's translation."""

import re
from collections.abc import Mapping

import attrs

from framework.errors import UnsupportedError, VersionMismatchError
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.architecture import EMBEDDINGS, OUTPUT, Architecture, Checkpoint, HuggingFace
from framework.plugin.classifiers import HEAD_TENSOR, LABELS, NO_OUTPUT
from framework.plugin.predictors import is_in_block, like_last_block, predictor_names
from framework.plugin.transformer import refuse_unless
from framework.text.embedded import own_vocabulary

_TEXT_MODEL = re.compile(r"(model\.)?language_model\.|lm_head\.")
_TIED = "tie_word_embeddings"


def text_config(translation: HuggingFace, folder: HuggingFaceFolder) -> Metadata | None:
    """The config of the text model, if it is one that `translation` is for."""
    config = folder.config
    if folder.stated_architecture in translation.model_types:
        return config.defaulting(translation.defaults)
    if folder.stated_architecture not in translation.multimodal:
        return None
    inner = config.nested("text_config")
    if inner.text("model_type", f"{folder.stated_architecture}_text") not in translation.model_types:
        return None
    tied = config.flag(_TIED, inner.flag(_TIED, True))
    values = {**(config.get("text_config") or {}), _TIED: tied}
    return Metadata(values).defaulting(translation.defaults)


@attrs.frozen
class Folder:
    """A checkpoint, with the translation that applies to it and the config of its text model."""

    architecture: Architecture
    translation: HuggingFace
    folder: HuggingFaceFolder
    config: Metadata

    def model(self) -> Checkpoint:
        return self._read({name: name for name in self._text_names()})

    def predictor(self) -> Checkpoint | None:
        if not (names := predictor_names(self.folder.entries, self.config)):
            return None
        names |= {name: name for name in self._text_names() if not is_in_block(name)}
        return self.architecture.from_gguf(like_last_block(self._read(names)))

    def assistant(self) -> Checkpoint:
        return attrs.evolve(self.model(), is_predictor=True)

    def _text_names(self) -> list[str]:
        """Without the layers that predict further tokens, and the parts for images and sound."""
        apart = predictor_names(self.folder.entries, self.config)
        is_all_text = self.folder.stated_architecture in self.translation.model_types
        return [
            name
            for name in self.folder.entries
            if name not in apart and (is_all_text or _TEXT_MODEL.match(name))
        ]

    def _read(self, names: Mapping[str, str]) -> Checkpoint:
        """`names` are the tensors to read, with what the translation is to take each for."""
        architecture, naming, entries = self.architecture, self.translation.naming, self.folder.entries
        stored = {new: entries[name].tensor() for name, new in names.items() if not naming.is_ignored(name)}
        if not architecture.is_encoder:
            self._require_causal()
        translated = self.translation.settings(self.config)
        computed = {key: value for key, value in translated.items() if isinstance(value, Tensor)}
        name = architecture.gguf_name
        values = {"general.architecture": name} | {
            f"{name}.{key}": value
            for key, value in translated.items()
            if value is not None and key not in computed
        }
        checkpoint = Checkpoint(
            values,
            naming.apply(stored, Metadata(values).under(name)) | computed,
            lambda _: own_vocabulary(self.folder, architecture.default_pre),
            is_encoder=architecture.is_encoder,
        )
        ended = _as_encoder(checkpoint) if architecture.is_encoder else self._with_output(checkpoint)
        return self.translation.finish(ended)

    def _require_causal(self) -> None:
        for place in self.folder.config, self.config:
            refuse_unless(place, {"is_causal": True})
            if (both_ways := place.get("use_bidirectional_attention")) and both_ways != "vision":
                raise UnsupportedError("use_bidirectional_attention is not implemented; attention is causal")

    def _with_output(self, checkpoint: Checkpoint) -> Checkpoint:
        tensors = dict(checkpoint.tensors)
        if self.config.flag(_TIED, self.translation.tied):
            # safetensors keeps one of two tied names, and not always the same one.
            if OUTPUT in tensors and EMBEDDINGS not in tensors:
                tensors[EMBEDDINGS] = tensors.pop(OUTPUT)
            return attrs.evolve(checkpoint, tensors=tensors)
        if OUTPUT in tensors:
            return checkpoint
        if LABELS not in checkpoint.settings and not (self.folder.folder / "modules.json").exists():
            raise VersionMismatchError(
                "the output layer is missing, and config.json does not tie it to the embeddings"
            )
        return checkpoint.stating({NO_OUTPUT: True})


def _as_encoder(checkpoint: Checkpoint) -> Checkpoint:
    """Any head but a classifier's is for another task, or was never trained."""
    is_classifier = LABELS in checkpoint.settings
    tensors = {
        name: tensor
        for name, tensor in checkpoint.tensors.items()
        if name != OUTPUT and (is_classifier or not HEAD_TENSOR.fullmatch(name))
    }
    return attrs.evolve(checkpoint.stating({"attention.causal": False}), tensors=tensors)
