"""Templates by name, for files that bring none, and the choice among them."""

import attrs

from framework.errors import OptionError
from framework.loading.registry import Registry
from framework.validation import suggestion

DEFAULT = "chatml"


@attrs.frozen
class Template:
    source: str
    # What ends a reply, as a control token where the vocabulary has it and as a stop string where not.
    ends: tuple[str, ...] = ()


def _turns(turn: str, opening: str, start: str = "") -> str:
    """A template from Jinja expressions: for each `role` and `content`, and for the start of the reply."""
    return (
        f"{start}{{% for message in messages %}}"
        "{% set role, content = message.role, message.content %}"
        f"{{{{ {turn} }}}}{{% endfor %}}{{% if add_generation_prompt %}}{{{{ {opening} }}}}{{% endif %}}"
    )


def _unless_system(text: str) -> str:
    return f"{{% if messages[0].role != 'system' %}}{{{{ {text!r} }}}}{{% endif %}}"


def _instructions(after_response: str) -> str:
    return _turns(
        r"content + '\n\n' if role == 'system' else "
        rf"'### Response:\n' + content + {after_response} + '\n\n' if role == 'assistant' else "
        r"'### Instruction:\n' + content + '\n\n'",
        r"'### Response:\n'",
        _unless_system(
            "Below is an instruction that describes a task. "
            "Write a response that appropriately completes the request.\n\n"
        ),
    )


_LLAMA2 = r"""
{%- for message in messages -%}
  {%- set follows_system = not loop.first and loop.previtem.role == 'system' -%}
  {%- if message.role == 'assistant' -%}
    {{ ' ' + message.content | trim + ' ' + eos_token }}
  {%- elif message.role == 'system' -%}
    {{ bos_token + '[INST] <<SYS>>\n' + message.content | trim + '\n<</SYS>>\n\n' }}
  {%- else -%}
    {{ ('' if follows_system else bos_token + '[INST] ') + message.content | trim + ' [/INST]' }}
  {%- endif -%}
{%- endfor -%}
"""

BUILT_IN = {
    "chatml": Template(
        _turns(r"'<|im_start|>' + role + '\n' + content + '<|im_end|>\n'", r"'<|im_start|>assistant\n'"),
        ("<|im_end|>", "<|im_start|>"),
    ),
    "alpaca": Template(_instructions("eos_token"), ("\n\n### Instruction:", "### Instruction:")),
    "vicuna": Template(
        _turns(
            "content + ' ' if role == 'system' else "
            "'ASSISTANT: ' + content + eos_token if role == 'assistant' else 'USER: ' + content + ' '",
            "'ASSISTANT:'",
            _unless_system(
                "A chat between a curious user and an artificial intelligence assistant. "
                "The assistant gives helpful, detailed, and polite answers to the user's questions. "
            ),
        ),
        ("</s>", "\nUSER:", " USER:", "USER:"),
    ),
    "llama2": Template(_LLAMA2, ("</s>", "[INST]")),
    "llama3": Template(
        _turns(
            r"'<|start_header_id|>' + role + '<|end_header_id|>\n\n' + content | trim + '<|eot_id|>'",
            r"'<|start_header_id|>assistant<|end_header_id|>\n\n'",
            "{{ bos_token }}",
        ),
        ("<|eot_id|>", "<|start_header_id|>"),
    ),
    "dolly": Template(_instructions(r"'\n\n### End'"), ("\n\n### End", "### End", "### Instruction:")),
    "starchat": Template(
        _turns(
            r"'<|' + role + '|>\n' + content + '<|end|>\n'",
            "'<|assistant|>'",
            _unless_system("<|system|>\n<|end|>\n"),
        ),
        ("<|end|>", "<|user|>"),
    ),
    "rwkv": Template(
        # A blank line ends a turn, so none may be inside one.
        _turns(
            r"role | capitalize + ': ' + content.strip().splitlines() | select | join('\n') + '\n\n'",
            "'Assistant:'",
        ),
        ("\n\nUser:", "\n\nAssistant:", "\n\nSystem:"),
    ),
}


def named_templates(registry: Registry) -> dict[str, Template]:
    found = dict(BUILT_IN)
    for _, offered in registry.ask("chat_templates"):
        found |= {_plain(name): Template(source) for name, source in offered.items()}
    return found


def choose_template(asked: str | None, own: str | None, registry: Registry) -> Template:
    """`asked` is a name or Jinja text. Without it, the file's `own` template holds."""
    source = own if asked is None else asked
    if source is None:
        return BUILT_IN[DEFAULT]
    if "{{" in source or "{%" in source:
        # A file may carry a well-known format without having its tokens.
        ends = [BUILT_IN[name].ends[0] for name in ("chatml", "llama3", "starchat")]
        return Template(source, tuple(each for each in ends if each in source))
    known = named_templates(registry)
    if _plain(source) not in known:
        raise OptionError(
            f"there is no chat template named {source[:40]!r}{suggestion(source[:40], known) or '.'} "
            f"Give Jinja text as the template, or one of: {', '.join(known)}"
        )
    return known[_plain(source)]


def _plain(name: str) -> str:
    """Makes Llama-2 the same name as llama2, and GGUF's rwkv-world the same as rwkv."""
    return name.lower().removesuffix("-world").replace("-", "").replace(" ", "")
