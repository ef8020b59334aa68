"""Names what a file is when it is not a model, because the cure depends on it."""

import re

_PICKLE = "loading one can run code, so use the model's safetensors or GGUF files"
_KINDS = {
    rb"\Z": "it is empty; download it again",
    rb"\0+\Z": "it starts with zeros, as an unfinished download does; download it again",
    rb"(G|GG|GGU|[lf](mg?)?|t(jg?)?|a(lg?)?)\Z": "it is cut short; download it again",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)": (
        "it is an HTML page; download the file itself (on Hugging Face, /resolve/ in place of /blob/)"
    ),
    rb"(?s)PK\x03\x04.*\.pkl": f"it is a PyTorch pickle; {_PICKLE}",
    rb"\x80[\x02-\x05]": f"it is a PyTorch pickle; {_PICKLE}",
    rb"PK\x03\x04": f"it is a zip archive: unpack it. If it is a PyTorch pickle, {_PICKLE}",
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh|7z\xbc\xaf": "it is compressed; unpack it first",
    rb"(\xef\xbb\xbf)?\s*\{": "it is JSON; for a Hugging Face checkpoint give the folder",
}


def explain(head: bytes) -> str:
    for pattern, explanation in _KINDS.items():
        if re.match(pattern, head):
            return explanation
    return f"its magic number ({head[:4].hex(' ')}) is unknown; give a ggml file or a checkpoint's folder"
