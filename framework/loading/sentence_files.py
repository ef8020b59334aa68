"""What sentence-transformers' files say about a checkpoint, as GGUF's keys and tensors."""

from pathlib import Path
from typing import Any

import attrs

from framework.errors import Error, FormatError, UnsupportedError
from framework.formats.container import Container
from framework.formats.file import File
from framework.formats.huggingface import CONFIG, PICKLES_ONLY, WEIGHTS, HuggingFaceFolder
from framework.formats.json_files import parse_json, read_json
from framework.formats.metadata import Metadata
from framework.formats.safetensors import read_entries
from framework.formats.tensor import Tensor
from framework.loading.pooling import VERDICTS
from framework.plugin.architecture import Checkpoint
from framework.plugin.classifiers import LABELS, Pooling
from framework.plugin.transformer import refuse_unless

MODULES = "modules.json"
_MODEL = "config_sentence_transformers.json"
_TRANSFORMER = [
    f"sentence_{each}_config.json" for each in ("bert", "roberta", "distilbert", "camembert", "xlm-roberta")
]
NAMES = (MODULES, _MODEL, *_TRANSFORMER)

_LONGEST_LIST = 1 << 16  # bytes
_MOST_MODULES = 32
# Each mode's name there, its flag in older files, and its name here; in the order in which flags are joined.
_POOLINGS = (
    ("cls", "cls_token", "cls"),
    ("max", "max_tokens", "max"),
    ("mean", "mean_tokens", "mean"),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", "mean_sqrt_length"),
    ("weightedmean", "weightedmean_tokens", "weighted_mean"),
    ("lasttoken", "lasttoken", "last"),
)
_POOLED = "sentence_embedding"
# What a file may pass on to transformers, and which of those arguments leave the results as they are.
_PASSED_ON = (
    "model_args",
    "model_kwargs",
    "config_args",
    "config_kwargs",
    "tokenizer_args",
    "processor_kwargs",
)
_HARMLESS = {
    *("trust_remote_code", "dtype", "torch_dtype", "attn_implementation", "device_map", "use_cache"),
    *("safe_serialization", "use_safetensors", "add_pooling_layer", "use_fast", "padding_side"),
}


def _modules(listing: File) -> list[tuple[str, str]]:
    """The kind of each step from a text to its result, and the folder of its files."""
    listed = parse_json(b'{"all": %b}' % listing.read(0, _LONGEST_LIST), MODULES)["all"]
    if not (
        isinstance(listed, list) and len(listed) <= _MOST_MODULES and all(type(m) is dict for m in listed)
    ):
        raise FormatError(f"{MODULES} must be a short list of objects")
    modules = []
    for module in map(Metadata, listed):
        kind, folder = module.text("type"), module.text("path", "")
        if folder != Path(folder).name or folder == ".." or not folder.isprintable():
            raise FormatError(f"{MODULES} must name folders beside it, not {folder!r}")
        modules.append(
            (kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, folder)
        )
    return modules


def module_files(listing: Path) -> list[str]:
    """Those that the modules may have. A fault in the list shows when it is used."""
    try:
        return [f"{folder}/{name}" for _, folder in _modules(File(listing)) for name in (CONFIG, WEIGHTS)]
    except Error:
        return []


def with_sentence_files(container: Container, checkpoint: Checkpoint) -> Checkpoint:
    """A fault in them stops only embedding and reranking, since a decoder has other uses."""
    if not isinstance(container, HuggingFaceFolder):
        return checkpoint
    reader = _Reader(container.folder, checkpoint)
    try:
        reader.read()
    except Error as error:
        return checkpoint.refusing_to_pool(str(error))
    stated = {key: value for key, value in reader.keys.items() if value is not None}
    return attrs.evolve(checkpoint.stating(stated), head={**checkpoint.head, **reader.head})


@attrs.define
class _Reader:
    folder: Path
    checkpoint: Checkpoint
    keys: dict[str, Any] = attrs.Factory(dict)
    head: dict[str, Tensor] = attrs.Factory(dict)

    def read(self) -> None:
        has_modules = (self.folder / MODULES).exists()
        if not (has_modules or self.checkpoint.is_encoder):
            return
        name = next((each for each in _TRANSFORMER if (self.folder / each).exists()), _TRANSFORMER[0])
        transformer = self._json(name, optional=True)
        self._read_length(transformer)
        if not has_modules:
            return
        modules = _modules(File(self.folder / MODULES))
        if modules[:1] != [("Transformer", "")]:
            raise UnsupportedError(f"{MODULES} must start with the Transformer that is beside it")
        self._read_prompts()
        if [kind for kind, _ in modules[1:]] == ["LogitScore"]:
            self._read_verdicts(modules[1][1])
        else:
            self._read_transformer(transformer)
            self._read_steps([each for each in modules[1:] if each[0] != "Dropout"])

    def _read_steps(self, modules: list[tuple[str, str]]) -> None:
        if not modules and LABELS not in self.checkpoint.settings:
            raise UnsupportedError(f"{MODULES} has no Pooling module, and the model has no classifier")
        for place, (kind, folder) in enumerate(modules):
            if kind == "Pooling" and place == 0:
                self._read_pooling(folder)
            elif (
                kind in ("Dense", "LayerNorm", "Normalize") and place and not self.keys["embedding.normalize"]
            ):
                self._read_layer(kind, folder)
            else:
                raise UnsupportedError(
                    f"{MODULES} has a module {kind}, which is not implemented in that place"
                )

    def _json(self, *path: str, optional: bool = False) -> Metadata:
        file = self.folder.joinpath(*path)
        return Metadata({} if optional and not file.exists() else read_json(File(file)))

    def _read_length(self, config: Metadata) -> None:
        stated = self.checkpoint.settings
        trained = stated.integer("context_length")
        usual = self._json("tokenizer_config.json", optional=True).number(
            "model_max_length", trained, least=1
        )
        length = config.integer("max_seq_length", int(min(usual, trained)))
        for place in _PASSED_ON:
            length = config.nested(place).integer("model_max_length", length)
        # A fixed rope goes on past the length that it was trained for, and Nomic's authors count on that.
        is_bounded = (
            "position_embd.weight" in self.checkpoint.tensors or "rope.scaling.dynamic_factor" in stated
        )
        goes_on = self.checkpoint.is_encoder and not is_bounded
        self.keys["embedding.max_length"] = length if goes_on else min(length, trained)

    def _read_prompts(self) -> None:
        config = self._json(_MODEL, optional=True)
        prompts = config.nested("prompts")
        names = list(config.get("prompts") or ())
        self.keys |= {
            "embedding.prompt_names": names or None,
            "embedding.prompts": [prompts.text(name, "") for name in names] or None,
            "embedding.default_prompt_name": config.text("default_prompt_name", "") or None,
            "embedding.dimensions": config.integer("truncate_dim", 0) or None,
        }

    def _read_verdicts(self, folder: str) -> None:
        config = self._json(folder, CONFIG)
        keys = ["true_token_id", *(["false_token_id"] if "false_token_id" in config else [])]
        self.keys[VERDICTS] = [config.integer(key, least=0) for key in keys]

    def _read_transformer(self, config: Metadata) -> None:
        for place in _PASSED_ON:
            passed = config.nested(place)
            names = (config.get(place) or {}).keys() - _HARMLESS - {"model_max_length"}
            refuse_unless(passed, dict.fromkeys(sorted(names)))
        refuse_unless(config, {"processing_kwargs": {}, "query_length": None, "document_length": None})
        if "message" in config.nested("modality_config"):
            raise UnsupportedError("embedding texts through a chat template is not implemented")
        self.keys["embedding.lower_case"] = config.flag("do_lower_case", False) or None

    def _read_pooling(self, folder: str) -> None:
        config = self._json(folder, CONFIG)
        modes = [ours for _, flag, ours in _POOLINGS if config.flag(f"pooling_mode_{flag}", False)] or [
            "mean"
        ]
        if (stated := config.get("pooling_mode")) is not None:
            names = {theirs: ours for theirs, _, ours in _POOLINGS}
            listed = config.texts("pooling_mode", count=None if isinstance(stated, list) else 1)
            modes = [names.get(each, each) for each in listed]
        in_gguf = {"mean": Pooling.MEAN, "cls": Pooling.CLS, "last": Pooling.LAST}.get(" ".join(modes))
        self.keys |= {
            "pooling_type": int(in_gguf or Pooling.NONE),
            "embedding.pooling": None if in_gguf else modes,
            "embedding.include_prompt": None if config.flag("include_prompt", True) else False,
            "embedding.normalize": False,
        }

    def _read_layer(self, kind: str, folder: str) -> None:
        config = self._json(folder, CONFIG, optional=kind != "Dense")
        refuse_unless(config, {"module_input_name": _POOLED, "use_residual": False})
        if config.text("module_output_name", _POOLED) != _POOLED:
            refuse_unless(config, {"module_output_name": "scores"})
            self.keys |= {
                "classifier.pooling_type": self.keys["pooling_type"],
                "pooling_type": int(Pooling.RANK),
            }
        if kind == "Normalize":
            self.keys["embedding.normalize"] = True
            return
        weights = self.folder / folder / WEIGHTS
        if not weights.exists():
            raise FormatError(f"{folder} has no {WEIGHTS}: {PICKLES_ONLY}")
        layers = self.keys.setdefault("embedding.layers", [])
        name = f"dense_{len(layers) + 2}"  # llama.cpp's names, after the folders 2_Dense and 3_Dense
        activation = config.text("activation_function", "Tanh").rpartition(".")[2].lower()
        layers.append(activation if kind == "Dense" else "layer_norm")
        for stored, entry in read_entries(File(weights)).items():
            self.head[f"{name}.{stored.partition('.')[2]}"] = entry.tensor()
        if weight := self.head.get(f"{name}.weight"):
            self.keys |= {f"{name}_feat_in": weight.width, f"{name}_feat_out": weight.n_rows}
