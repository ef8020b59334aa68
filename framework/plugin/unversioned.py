"""Readings of the files that ggml's example programs wrote in 2023, which a plugin only has to describe."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from framework.errors import VersionMismatchError
from framework.formats.container import Container
from framework.formats.legacy import Legacy, LegacyReader, PartlyReadError
from framework.formats.old_blocks import GGML_TYPE_IDS, Era
from framework.formats.tensor import Tensor
from framework.plugin.architecture import Architecture, Checkpoint, OldFile, Reading, Unversioned
from framework.plugin.naming import Naming
from framework.text.legacy import from_raw_bytes

# A header's ftype is 1000 times the quantisation version, plus one of these.
_F16, _Q4_0, _Q4_1, _Q4_2, _Q4_3, _LAST_TYPE = 1, 2, 3, 5, 6, 14
_VERSIONS = (Era.ADJACENT, Era.SPLIT, Era.CURRENT)
_ERA_NAMES = {Era.PLANAR: "planar", Era.ADJACENT: "q0", Era.SPLIT: "q1", Era.CURRENT: "q2"}
# The first quantisers gave tensors the ftype for an id. Later, 5 and 6 meant other types.
_EARLY_IDS = {_Q4_2: {5: "q4_2"}, _Q4_3: {6: "q4_3"}}


def unversioned_readings(
    architecture: Architecture, container: Container, layout: Unversioned
) -> Iterator[Reading]:
    if not isinstance(container, Legacy) or container.name != "ggml":
        return
    read = functools.partial(_read, architecture, container, layout)
    reading = functools.partial(Reading, architecture, is_specific=layout.is_specific)
    try:
        version, base = divmod(_header(container.reader(), layout)["ftype"], 1000)
    except VersionMismatchError:
        version, base = 0, _F16  # a reading's own attempt will say what is wrong
        layout = attrs.evolve(layout, once_transposed=())
    if base <= _F16:
        yield reading(layout.name, functools.partial(read, Era.CURRENT))
        if layout.once_transposed:
            transposed = functools.partial(read, Era.CURRENT, transposed=True)
            yield reading(f"{layout.name}-transposed", transposed)
        return
    likely = (_VERSIONS[version],) if version else layout.unmarked_eras
    for era in dict.fromkeys((*likely, *_VERSIONS)):
        if era != Era.PLANAR or base in (_Q4_0, _Q4_1):
            yield reading(
                f"{layout.name}-{_ERA_NAMES[era]}",
                functools.partial(read, era),
                era=era.value,
                only_if_forced=era not in likely,
            )


def _header(reader: LegacyReader, layout: Unversioned) -> dict[str, Any]:
    header = reader.header(layout.header, layout.float_fields)
    version, base = divmod(header["ftype"], 1000)
    if not 0 <= version < len(_VERSIONS) or base > _LAST_TYPE:
        raise PartlyReadError(f"the header's ftype would be {header['ftype']}")
    if header.get("n_entries", header["n_vocab"]) != header["n_vocab"]:
        raise PartlyReadError("the header would not repeat the size of the vocabulary")
    require_sizes(header, "n_vocab n_ctx n_embd n_head n_layer")
    return header


def require_sizes(header: Mapping[str, Any], fields: str) -> None:
    """Drops a reading in which one of these fields is not positive, or heads do not divide the width."""
    for field in fields.split():
        if header[field] < 1:
            raise PartlyReadError(f"the header's {field} would be {header[field]}")
    if header["n_embd"] % header["n_head"]:
        raise PartlyReadError(f"{header['n_head']} heads would not divide a width of {header['n_embd']}")


def _read(
    architecture: Architecture, container: Legacy, layout: Unversioned, era: Era, transposed: bool = False
) -> Checkpoint:
    reader = container.reader()
    header = _header(reader, layout)
    entries, _ = reader.vocabulary(header["n_vocab"])
    stored = reader.tensors(
        era,
        GGML_TYPE_IDS | _EARLY_IDS.get(header["ftype"] % 1000, {}),
        belongs=layout.naming.knows,
        maybe_planar=Era.PLANAR in layout.unmarked_eras,
    )
    naming = attrs.evolve(layout.naming, transposed=layout.once_transposed if transposed else ())
    checkpoint = old_checkpoint(architecture, header, naming, stored, layout.required)
    checkpoint = (
        checkpoint.stating({"context_length": header["n_ctx"]})
        .assuming("attention.layer_norm_epsilon", 1e-5, "the programs of the time used it for every model")
        .assuming("hidden_activation", layout.activation, "this family is trained with it")
        .assuming("tokenizer.ggml.pre", architecture.default_pre, "this family's tokenizers split text so")
    )
    if "n_rot" in header:
        checkpoint = checkpoint.stating({"rope.dimension_count": header["n_rot"]}).assuming(
            "rope.freq_base", 10000.0, "the programs of the time used it for every model"
        )
    checkpoint = attrs.evolve(
        checkpoint,
        read_vocabulary=lambda _: from_raw_bytes(
            layout.repair(entries), architecture.default_pre, layout.stop_tokens
        ),
    )
    return layout.finish(checkpoint, OldFile(header, entries, reader.stored))


def old_checkpoint(
    architecture: Architecture,
    header: Mapping[str, Any],
    naming: Naming,
    tensors: Mapping[str, Tensor],
    required: Sequence[str],
) -> Checkpoint:
    """A transformer's tensors in GGUF's terms, with the settings that every old header has."""
    checkpoint = Checkpoint({"general.architecture": architecture.gguf_name}, {}).stating(
        {
            "embedding_length": header["n_embd"],
            "block_count": header["n_layer"],
            "attention.head_count": header["n_head"],
        }
    )
    checkpoint = attrs.evolve(checkpoint, tensors=naming.apply(tensors, checkpoint.settings))
    # A file that is cut between two tensors walks to its end like a whole one.
    n_ff = checkpoint.shape(f"blk.{header['n_layer'] - 1}.ffn_down.weight")[0]
    for tensor in required:
        checkpoint.shape(tensor)
    if (n_rows := checkpoint.shape("token_embd.weight")[-1]) != header["n_vocab"]:
        raise VersionMismatchError(f"the header counts {header['n_vocab']} tokens, the embeddings {n_rows}")
    return checkpoint.stating({"feed_forward_length": n_ff})
