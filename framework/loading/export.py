"""Writes an identified model as a current GGUF file."""

import collections
import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gguf.constants import GGML_QUANT_VERSION, LlamaFileType

from framework import atomic
from framework.errors import Error, blaming
from framework.formats import gguf_writer
from framework.formats.codecs import STORAGE_ONLY
from framework.formats.metadata import Metadata
from framework.formats.quantisation import quantised
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.loading.adapters.adapter import Adapter
from framework.loading.adapters.reading import read_adapters
from framework.loading.identify import Identified
from framework.loading.pooling import TEMPLATE, task_of
from framework.loading.predictors import own_predictor
from framework.plugin.predictors import appended
from framework.progress import Progress, meter
from framework.text.gguf_writing import write_keys, written_name

logger = logging.getLogger(__name__)

_FP8_FILE = 42  # its matrices are F16 once read
# Keys about the source's own layout, and those that a vocabulary writes afresh.
_STALE_KEYS = re.compile(
    r"split\..*|general\.alignment|tokenizer\.chat_template"
    r"|tokenizer\.ggml\.(tokens|token_type|scores|merges|(bos|eos|unknown|eot|eom)_token_id)"
)


def export(
    found: Identified,
    target: Path,
    recipe: str | None,
    adapters: Iterable[Adapter],
    overwrite: bool,
    progress: Progress | None,
) -> None:
    merged = read_adapters(adapters, found).merge(found.checkpoint.tensors, exact=bool(recipe))
    tensors = _in_final_types(found, merged, recipe)
    with blaming(found.container.source.path):
        values = _values(found, tensors, recipe) | _pooling_keys(found)
        further_values, further_tensors = _predictor_blocks(found, recipe)
        values |= further_values
        tensors |= further_tensors
        tensors |= {name: each.converted(TensorType.F32) for name, each in found.checkpoint.head.items()}
        header = gguf_writer.header(values, tensors)
    size = sum(tensor.nbytes for tensor in tensors.values())
    advance = meter(progress, size, "converting")
    with atomic.new_file(target, len(header) + size, overwrite) as stream:
        stream.write(header)
        for name, tensor in tensors.items():
            for start, stop in tensor.chunks():
                with blaming(name):
                    stream.write(tensor.read(start, stop).tobytes())
                advance((stop - start) * tensor.row_bytes)
            stream.write(gguf_writer.padding(tensor.nbytes))


def _predictor_blocks(found: Identified, recipe: str | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        own = own_predictor(found)
    except Error as error:
        logger.warning("the layers for multi-token prediction are left out: %s", error)
        own = None
    if not own:
        return {}, {}
    values, tensors = appended(found.checkpoint, own[0])
    return values, _in_types(found, tensors, recipe)


def _in_types(found: Identified, tensors: Mapping[str, Tensor], recipe: str | None) -> dict[str, Tensor]:
    matrices = found.blueprint.matrices(tensors)
    # llama.cpp's elementwise operations take only F32.
    final = {
        name: tensor
        if name in matrices and tensor.type not in STORAGE_ONLY
        else tensor.converted(TensorType.F32)
        for name, tensor in tensors.items()
    }
    if recipe:
        final = quantised(final, recipe, matrices, found.blueprint.n_layer, found.checkpoint.settings)
    return final


def _in_final_types(
    found: Identified, tensors: Mapping[str, Tensor], recipe: str | None
) -> dict[str, Tensor]:
    final, matrices = _in_types(found, tensors, recipe), found.blueprint.matrices(tensors)
    changed = [
        final[name]
        for name, before in found.checkpoint.tensors.items()
        if name in matrices and before.type.block_values > 1 and final[name] is not before
    ]
    if again := sum(tensor.type.block_values > 1 for tensor in changed):
        logger.warning("%d quantised matrices are rounded again; an unquantised source does better", again)
    elif changed and not recipe:
        logger.warning(
            "%d quantised matrices are written unquantised, to keep all of the adapter; "
            "a type such as q8_0 makes a smaller file",
            len(changed),
        )
    return final


def _values(found: Identified, tensors: Mapping[str, Tensor], recipe: str | None) -> dict[str, Any]:
    checkpoint, n_vocab = found.checkpoint, found.blueprint.n_vocab
    stated = checkpoint.values
    vocabulary = checkpoint.read_vocabulary(stated)
    # Further tokenizer keys, such as the ids for infilling, hold only for the tokens that they came with.
    same_tokens = vocabulary is not None and vocabulary.tokens == tuple(
        stated.get("tokenizer.ggml.tokens", ())
    )
    values = {
        key: value
        for key, value in stated.items()
        if value is not None
        and not _STALE_KEYS.fullmatch(key)
        and (same_tokens or not key.startswith("tokenizer."))
    }
    values["general.name"] = written_name(found.info().name, vocabulary)
    values["general.quantization_version"] = GGML_QUANT_VERSION
    if tensors != checkpoint.tensors or Metadata(values).get("general.file_type") in (None, _FP8_FILE):
        values["general.file_type"] = _file_type(recipe or _commonest_type(tensors))
    values[f"{checkpoint.settings.prefix}vocab_size"] = n_vocab
    if vocabulary is None:
        return values | {"tokenizer.ggml.model": "none"}
    return values | write_keys(vocabulary, n_vocab, for_retrieval=task_of(checkpoint) != "generate")


def _pooling_keys(found: Identified) -> dict[str, Any]:
    """Those without which llama.cpp would refuse the file, or do something else with it."""
    checkpoint, judge = found.checkpoint, found.reading.architecture.judge
    keys: dict[str, Any] = {}
    if checkpoint.is_encoder:
        segments = checkpoint.tensors.get("token_types.weight")
        keys["tokenizer.ggml.token_type_count"] = segments.n_rows if segments else 1
    if judge and (classifier := found.pooled[1]) and classifier.template:
        keys[TEMPLATE] = checkpoint.values.get(TEMPLATE) or judge.gguf_template
    return keys


def _commonest_type(tensors: Mapping[str, Tensor]) -> str:
    sizes: collections.Counter[TensorType] = collections.Counter()
    for tensor in tensors.values():
        sizes[tensor.type] += tensor.size
    return str(sizes.most_common(1)[0][0])


def _file_type(label: str) -> int:
    names = (form.format(label.upper()) for form in ("ALL_{}", "MOSTLY_{}", "MOSTLY_{}_M"))
    known = LlamaFileType.__members__
    return int(next((known[name] for name in names if name in known), LlamaFileType.GUESSED))
