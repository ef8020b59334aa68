"""Adapters that Hugging Face's PEFT library saved."""

import math
import re
import reprlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from framework.errors import FormatError, NotFoundError, UnsupportedError, blaming
from framework.formats.codecs import Floats
from framework.formats.file import File
from framework.formats.json_files import read_json
from framework.formats.metadata import Metadata
from framework.formats.safetensors import read_entries
from framework.formats.tensor import Tensor
from framework.loading.adapters.applying import add_low_rank, added, computed, expanded
from framework.loading.adapters.changes import Base, Changes, LowRank, is_table, paired
from framework.loading.adapters.experts import STACKS, stack_like, stacked
from framework.loading.adapters.peft_experts import as_stacks, parameter_of, targeted
from framework.plugin.architecture import EMBEDDINGS, OUTPUT
from framework.plugin.naming import Naming

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PICKLE = "adapter_model.bin"
PICKLE_ONLY = f"{PICKLE} is a PyTorch pickle, which can run code when loaded; save it as safetensors"

_MERGE_IT = "merge the adapter with PEFT's merge_and_unload(), and load the result"
_REFUSED = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
)
# The other ways to start training (PiSSA, OLoRA, LoftQ, ...) also change the base.
_PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal")

# A training checkpoint may keep the adapter's own name, such as "default", after the part's.
_PART = re.compile(
    r"(?P<module>.+)\.lora_(?:embedding_)?(?P<part>A|B|magnitude_vector)(\.(?!bias)\w+)??(\.weight)?"
)
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save(\.\w+)??)(?=\.(weight|bias)$)")


def read_peft(path: Path, base: Base) -> Changes:
    """`path` is the adapter's folder, or its safetensors file."""
    folder, weights = (path, path / WEIGHTS) if path.is_dir() else (path.parent, path)
    config = _read_config(folder)
    if not weights.exists():
        raise NotFoundError(PICKLE_ONLY if (folder / PICKLE).exists() else f"the folder has no {WEIGHTS}")
    halves, magnitudes, whole = {}, {}, {}
    for stored, entry in read_entries(File(weights)).items():
        name = stored.removeprefix("base_model.model.")
        if not (found := _PART.fullmatch(name)):
            whole[name] = entry.tensor()
        elif found["part"] == "magnitude_vector":
            magnitudes[found["module"]] = entry.tensor()
        elif (key := f"{found['module']}.lora_{found['part']}") in halves:
            raise FormatError(f"two tensors stand for {key}; save one adapter to a file")
        else:
            halves[key] = entry.tensor()
    pairs = paired(halves, ".lora_A", ".lora_B")
    for module in magnitudes.keys() - pairs.keys():
        raise FormatError(f"{module} has a DoRA magnitude, but no LoRA matrices: the adapter is damaged")

    parameters = {module: targeted(module, config) for module in pairs}
    adapted = [name for module in pairs for name in (f"{module}.weight", *parameters[module])]
    naming = base.huggingface_naming([*adapted, *whole])
    settings, scale_of = base.settings, _scales(config)
    low_rank, replaced = {}, _trained_whole(whole, naming, base)
    by_expert: dict[str, dict[int, LowRank]] = {}
    for module, (a, b) in pairs.items():
        with blaming(module):
            parameter = parameter_of(module, parameters[module], naming)
            name, expert = naming.rename(parameter), naming.place(parameter)
            if is_table(name):
                left, right = a.transposed(), b.transposed()
            elif name.endswith(STACKS) and expert is None:
                left, right = as_stacks(name, a, b, config, naming, base)
            else:
                left, right = b, a
            right = naming.reorder_inputs(name, right, settings)
            scale = scale_of(parameter if parameter in parameters[module] else module, left.width)
            for part, outputs in naming.adapt(name, left, settings).items():
                change, rearrange = LowRank(outputs, right, scale), naming.rearrangement(part)
                if rearrange and module in magnitudes:
                    raise UnsupportedError(f"DoRA on {part} is not implemented; {_MERGE_IT}")
                if rearrange:
                    # The two factors need not fit the new shape, but their product does.
                    product = rearrange(expanded(change), settings)
                    replaced[part] = added(replaced.get(part, base.require(part, product.shape)), product)
                elif module not in magnitudes and expert is not None:
                    by_expert.setdefault(part, {})[expert] = change
                elif module not in magnitudes:
                    low_rank[part] = change
                elif is_table(name) or name.endswith(STACKS) or magnitudes[module].shape != (left.n_rows,):
                    raise UnsupportedError(f"DoRA is implemented for linear layers only; {_MERGE_IT}")
                else:
                    lengths = naming.adapt(name, magnitudes[module], settings)[part]
                    replaced[part] = _dora(
                        replaced.get(part, base.require(part, change.shape)), change, lengths
                    )
    for name, changes in by_expert.items():
        with blaming(name):
            if name in low_rank:
                raise FormatError("the adapter changes these experts both together and one by one")
            low_rank[name] = stacked(changes, stack_like(name, base).shape[2])
    return Changes(low_rank, replaced)


def _read_config(folder: Path) -> Metadata:
    if not (folder / CONFIG).exists():
        raise NotFoundError(f"there is no {CONFIG} in {folder}; a PEFT adapter needs it for its scale")
    config = Metadata(read_json(File(folder / CONFIG)))
    if (kind := config.text("peft_type", "LORA")) != "LORA":
        raise UnsupportedError(f"PEFT's {kind} adapters are not implemented, only LORA; {_MERGE_IT}")
    refused = [key for key in _REFUSED if config.get(key)]
    if config.get("init_lora_weights") not in _PLAIN_STARTS:
        refused.append("init_lora_weights")
    for key in refused:
        raise UnsupportedError(f"{key} = {reprlib.repr(config.get(key))} is not implemented; {_MERGE_IT}")
    return config


def _scales(config: Metadata) -> Callable[[str, int], float]:
    """From a module's name and rank to its scale. The rank is the tensors', so rank_pattern adds nothing."""
    stated = config.get("alpha_pattern") or {}
    if not isinstance(stated, dict):
        raise FormatError(f"alpha_pattern in {CONFIG} is not an object")
    alphas = [(_compile(key), Metadata(stated).number(key, least=-math.inf)) for key in stated]
    usual, stabilised = config.number("lora_alpha", 8, least=-math.inf), config.flag("use_rslora", False)

    def scale_of(module: str, rank: int) -> float:
        alpha = next((alpha for pattern, alpha in alphas if pattern.fullmatch(module)), usual)
        return alpha / (math.sqrt(rank) if stabilised else rank)

    return scale_of


def _compile(key: str) -> re.Pattern[str]:
    # Python's matcher has no time limit, and repeats or choices in numbers can keep it busy for years.
    repeats, choices = len(re.findall(r"[*+{]", key)), len(re.findall(r"[(?]", key))
    if re.search(r"\)[*+{]", key) or repeats > 3 or repeats + choices > 6 or key.count("|") > 64:
        raise UnsupportedError(f"the alpha_pattern {reprlib.repr(key)} is too intricate; name the modules")
    try:
        return re.compile(rf"(.*\.)?({key})")
    except (re.error, OverflowError) as error:
        raise FormatError(f"the alpha_pattern {reprlib.repr(key)} is not a pattern: {error}") from None


def _trained_whole(whole: dict[str, Tensor], naming: Naming, base: Base) -> dict[str, Tensor]:
    """modules_to_save, trained biases, and the embeddings that PEFT saves along with their adapter."""
    replaced: dict[str, Tensor] = {}
    copies = set()
    for stored, tensor in whole.items():
        if ".lora_" in stored:
            raise UnsupportedError(f"the tensor {stored} is of a kind that is not implemented; {_MERGE_IT}")
        for name, renamed in naming.apply({_WRAPPER.sub("", stored): tensor}, base.settings).items():
            if ".base_layer." not in stored:
                copies.add(name)
            elif name == OUTPUT and base.is_tied:
                name = EMBEDDINGS
            replaced[name] = renamed
    embeddings = base.found.checkpoint.tensors[EMBEDDINGS]
    if base.is_tied and EMBEDDINGS in copies:
        replaced.setdefault(OUTPUT, embeddings)  # a copy was trained, so the output kept the original
    for name in replaced.keys() & {EMBEDDINGS, OUTPUT}:
        if replaced[name].width == embeddings.width and replaced[name].n_rows != embeddings.n_rows:
            raise UnsupportedError(
                f"the adapter resizes the vocabulary from {embeddings.n_rows} to {replaced[name].n_rows} "
                f"tokens, which is not implemented; {_MERGE_IT}"
            )
    return replaced


def _dora(matrix: Tensor, change: LowRank, lengths: Tensor) -> Tensor:
    """DoRA gives each row of the sum a trained length, so it cannot stay apart from its base."""

    def rows(start: int, stop: int) -> Floats:
        directions = add_low_rank(matrix.floats(start, stop), [change], start)
        norms = np.maximum(np.linalg.norm(directions, axis=1), np.finfo(np.float32).tiny)
        scaled: Floats = directions / norms[:, None] * lengths.floats()[0, start:stop, None]
        return scaled

    return computed(matrix, rows)
