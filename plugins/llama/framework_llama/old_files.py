"""The files of March to August 2023: `ggml`, `ggmf` and `ggjt`, whole or in parts."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from framework import plugin

OLD_NAMES = plugin.Naming(
    {
        "tok_embeddings": "token_embd",
        "layers.{}.attention_norm": "blk.{}.attn_norm",
        "layers.{}.attention.wq": "blk.{}.attn_q",
        "layers.{}.attention.wk": "blk.{}.attn_k",
        "layers.{}.attention.wv": "blk.{}.attn_v",
        "layers.{}.attention.wo": "blk.{}.attn_output",
        "layers.{}.ffn_norm": "blk.{}.ffn_norm",
        "layers.{}.feed_forward.w1": "blk.{}.ffn_gate",
        "layers.{}.feed_forward.w2": "blk.{}.ffn_down",
        "layers.{}.feed_forward.w3": "blk.{}.ffn_up",
        "norm": "output_norm",
        "output": "output",
    },
    ignored=r"rope\.freqs$",
)

# For each container, the formats that it may be in.
_FORMATS = {
    "ggml": {"ggml": plugin.Era.ADJACENT, "ggml-planar": plugin.Era.PLANAR},
    "ggmf": {"ggmf-v1": plugin.Era.ADJACENT},
    "ggjt": {"ggjt-v1": plugin.Era.ADJACENT, "ggjt-v2": plugin.Era.SPLIT, "ggjt-v3": plugin.Era.CURRENT},
}
_EMBEDDINGS = "tok_embeddings.weight"
_CUT_ACROSS_ROWS = (_EMBEDDINGS, ".wo.weight", ".w2.weight")
_MOSTLY_Q8_0 = 7


def old_readings(architecture: plugin.Architecture, container: plugin.Container) -> Iterator[plugin.Reading]:
    formats = _FORMATS.get(container.name, {})
    if isinstance(container, plugin.Legacy) and container.label in formats:
        for name, era in formats.items():
            read = functools.partial(_read, architecture, container, era)
            yield plugin.Reading(
                architecture, name, read, era=era.value, only_if_forced=not name.startswith(container.label)
            )


@attrs.frozen
class _Part:
    header: Mapping[str, Any]
    entries: list[bytes]
    scores: list[float]
    tensors: Mapping[str, plugin.Tensor]


def _read_part(container: plugin.Legacy, era: plugin.Era, path: Path | None = None) -> _Part:
    reader, is_first_format = container.reader(path), container.name == "ggml"
    header = reader.header("n_vocab n_embd n_mult n_head n_layer n_rot ftype")
    plugin.require_sizes(header, "n_vocab n_embd n_head n_layer")
    entries, scores = reader.vocabulary(header["n_vocab"] - is_first_format, scored=not is_first_format)
    if is_first_format:
        # GPT4All's header counts a padding token that the file does not list.
        entries += [b"<pad>"] if reader.is_at_tensor() else reader.vocabulary(1)[0]
    # For one day Q8_0 had the id that Q5_0 has since.
    early_ids = {6: "q8_0"} if era == plugin.Era.ADJACENT and header["ftype"] == _MOSTLY_Q8_0 else {}
    tensors = reader.tensors(
        era, plugin.GGML_TYPE_IDS | early_ids, belongs=OLD_NAMES.knows, maybe_planar=is_first_format
    )
    return _Part(header, entries, scores, tensors)


def _later_parts(container: plugin.Legacy, first: _Part) -> list[Path]:
    """No file states their number, but each has an equal share of every embedding."""
    if _EMBEDDINGS not in first.tensors:
        raise plugin.VersionMismatchError(f"the tensor {_EMBEDDINGS} is missing")
    width, share = first.header["n_embd"], first.tensors[_EMBEDDINGS].width
    count, rest = divmod(width, share)
    if rest or count > 64:
        raise plugin.VersionMismatchError(
            f"{_EMBEDDINGS} has a width of {share}, but the header says {width}"
        )
    path, *given = container.source.paths
    if given and len(given) + 1 != count:
        raise plugin.FormatError(f"the model has {count} part(s), but {len(given) + 1} were given")
    if not given and count > 1 and path.suffix[1:].isdigit():
        raise plugin.FormatError(f"this is a later part of a split model; give the first, {path.stem}")
    later = given or [path.with_name(f"{path.name}.{number}") for number in range(1, count)]
    for number, part in enumerate(later, 2):
        if not part.exists():
            raise plugin.NotFoundError(f"part {number} of this model's {count} is missing: {part}")
    return later


def _joined(container: plugin.Legacy, era: plugin.Era, first: _Part) -> Mapping[str, plugin.Tensor]:
    parts = [first]
    for path in _later_parts(container, first):
        try:
            part = _read_part(container, era, path)
        except plugin.VersionMismatchError as mismatch:
            raise plugin.FormatError(f"the part {path.name} is damaged: {mismatch}") from None
        if part.header != first.header or _outline(part) != _outline(first):
            raise plugin.FormatError(f"{path.name} is cut short, or is not a part of this model")
        parts.append(part)
    return {
        name: plugin.Tensor.joined(
            [part.tensors[name] for part in parts], 0 if name.endswith(_CUT_ACROSS_ROWS) else 1
        )
        if parts[1:] and len(tensor.shape) > 1
        else tensor
        for name, tensor in first.tensors.items()
    }


def _outline(part: _Part) -> dict[str, object]:
    return {name: (tensor.type, tensor.shape) for name, tensor in part.tensors.items()}


def _read(architecture: plugin.Architecture, container: plugin.Legacy, era: plugin.Era) -> plugin.Checkpoint:
    first = _read_part(container, era)
    header, tensors = first.header, _joined(container, era, first)
    checkpoint = plugin.old_checkpoint(architecture, header, OLD_NAMES, tensors, required=["output.weight"])
    head_size = header["n_embd"] // header["n_head"]
    n_head_kv = max(1, checkpoint.shape("blk.0.attn_k.weight")[-1] // head_size)
    # Only quantising raised the version: the converter went on writing ggjt 1 until GGUF came.
    is_unquantised = header["ftype"] < 2
    is_late = era == plugin.Era.CURRENT or (container.name == "ggjt" and is_unquantised)
    context, epsilon, base, grounds = _generation(header, n_head_kv, is_late)
    return attrs.evolve(
        checkpoint.stating({"attention.head_count_kv": n_head_kv, "rope.dimension_count": head_size})
        .assuming("context_length", context, grounds)
        .assuming("attention.layer_norm_rms_epsilon", epsilon, grounds)
        .assuming("rope.freq_base", base, grounds),
        read_vocabulary=lambda _: plugin.from_llama_entries(first.entries, first.scores or None),
    )


def _generation(header: Mapping[str, Any], n_head_kv: int, is_late: bool) -> tuple[int, float, float, str]:
    """The context length, the norms' epsilon and the rope's base, which no file states, and the grounds."""
    if not is_late:
        return 2048, 1e-6, 1e4, "the format is older than Llama 2, so this is LLaMA 1"
    if header["n_vocab"] == 32016:
        return 16384, 1e-5, 1e6, "only Code Llama has 32016 tokens"
    if (header["n_layer"], header["n_embd"]) == (48, 8192):
        return 16384, 1e-5, 1e6, "only Code Llama 34B has 48 layers of width 8192"
    if n_head_kv < header["n_head"]:
        return 4096, 1e-5, 1e4, "grouped queries came with Llama 2"
    if header["n_embd"] in (6656, 8192):
        return 2048, 1e-6, 1e4, "only LLaMA 1 has this width without grouped queries"
    return 2048, 5e-6, 1e4, "LLaMA 1 and 2 look alike, and this suits both (but not Code Llama Python)"
