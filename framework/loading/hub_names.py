"""The ways to write a model's place on the Hugging Face hub."""

import os
import re
import urllib.parse

import attrs

_WORD = r"\w[\w.-]{0,95}"
_REPO = rf"(?P<repo>{_WORD}/{_WORD})"
_REVISION = r"\w[\w.-]*(?:/\w[\w.-]*)*"
_NAME = re.compile(
    rf"{_REPO}(@(?P<before>{_REVISION}))?(:(?P<tag>[\w.+/-]+))?(@(?P<after>{_REVISION}))?", re.ASCII
)
_SITE = re.compile(r"hf://|(https?://)?(www\.)?(hf|huggingface)\.co/", re.IGNORECASE)
_PAGE = re.compile(
    rf"{_REPO}/(tree|blob|resolve|raw)/(?P<revision>refs/pr/\d+|[^/]+)(/(?P<path>.+))?", re.ASCII
)
_FILE_SUFFIX = re.compile(r"\.(gguf|ggml|bin|safetensors|json|pt|pth|ckpt|model|txt)(\.\d+)?$", re.IGNORECASE)


@attrs.frozen
class HubName:
    repo: str
    tag: str | None = None  # a quantisation, or a GGUF file's name
    revision: str | None = None  # a branch, a Git tag or a commit
    folder: str = ""

    def __str__(self) -> str:
        revision = "" if self.revision in (None, "main") else f"@{self.revision}"
        return self.repo + revision + (f":{self.tag}" if self.tag else "")


def as_hub_name(text: str) -> HubName | None:
    """None for what could be meant as a path: it ends like a file, or its owner is a folder here."""
    if site := _SITE.match(text):
        return None if os.path.lexists(text) else _from_address(text[site.end() :])
    name = _from_name(text)
    if not name or _FILE_SUFFIX.search(name.repo) or os.path.lexists(text.partition("/")[0]):
        return None
    return name


def on_the_hub(text: str) -> str:
    """For a text that can be meant only as a hub name: so written that it is not taken for a path."""
    return f"hf.co/{text}" if not as_hub_name(text) and _from_name(text) else text


def is_revision(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(_REVISION, text, re.ASCII))


def _from_name(text: str) -> HubName | None:
    found = _NAME.fullmatch(text)
    if not found or (found["before"] and found["after"]):
        return None
    tag = None if found["tag"] == "latest" else found["tag"]  # Ollama's word for the usual file
    return HubName(found["repo"], tag, found["before"] or found["after"])


def _from_address(rest: str) -> HubName | None:
    path, _, query = rest.partition("#")[0].partition("?")
    if page := _PAGE.fullmatch(path := path.rstrip("/")):
        revision, inner = (urllib.parse.unquote(page[part] or "") for part in ("revision", "path"))
        if not is_revision(revision):
            return None
        if inner.endswith(".gguf"):
            return HubName(page["repo"], inner, revision)
        is_folder = page[2] == "tree"
        name: HubName | None = HubName(
            page["repo"], None, revision, inner if is_folder else inner.rpartition("/")[0]
        )
    else:
        name = _from_name(path)
    shown = urllib.parse.parse_qs(query).get("show_file_info", [""])[0]
    return attrs.evolve(name, tag=shown, folder="") if name and shown.endswith(".gguf") else name
