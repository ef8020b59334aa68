"""The ids that a conversation becomes."""

import json
import lzma
import random
import re

import gguf
import pytest
from support.chat import WEATHER, assistant, system, user
from support.corpus import CORPUS, needs_corpus
from support.models import SMOLLM2
from support.scripted import scripted_checkpoint

import framework
from framework.chat import render
from framework.chat.templates import BUILT_IN
from framework.plugin.hooks import hookimpl

# Uses what the templates of current models use.
ELABORATE = """
{%- macro describe(schema, depth=0) -%}
  {%- for key, value in schema | dictsort if key != 'required' -%}
    {{ ' ' * depth }}{{ key | upper }}=
    {{ describe(value, depth + 1) if value is mapping else value | tojson }}
  {%- endfor -%}
{%- endmacro -%}
{%- set ns = namespace(last_user=-1, seen=[]) -%}
{%- for message in messages[::-1] -%}
  {%- if message.role != 'user' or message.content.startswith('<tool_response>') %}{% continue %}{% endif -%}
  {%- set ns.last_user = messages | length - loop.index -%}{% break %}
{%- endfor -%}
{{ bos_token }}Year {{ strftime_now('%Y') }}, {{ '%s of %02d' % ('one', 3) }} {{ '{}!'.format(documents) }}
{% if tools %}
    {% for tool in tools %}
{{ tool | tojson(indent=2) }} {{ tool.function | tojson(ensure_ascii=true, sort_keys=true) }}
{{ describe(tool.function.parameters) | indent(4) }}
    {% endfor %}
{% endif %}
{% for message in messages %}
    {% set ns.seen = ns.seen + [message.role] %}
    {% set content = message.content.split('</think>')[-1]
       if loop.index0 < ns.last_user else message.content %}
<|im_start|>{{ message['role'] ~ '\\n' }}{% generation %}{{ content | trim }}{% endgeneration %}
    {% for call in message.tool_calls | default([]) %}
<tool_call>{{ call.function.name }}{{ call.function.arguments | tojson }} {{ call.function.arguments }}
    {% endfor %}
{{ eos_token }}
{% endfor %}
{{ ns.seen | unique | map('title') | join(', ') }}
{{ messages | selectattr('role', 'eq', 'user') | list | length }}
{%- if add_generation_prompt %}<|im_start|>assistant{{ ' quickly' if enable_thinking is false }}
{% endif %}
"""
CALL = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": {"city": "Köln"}}}
CONVERSATIONS = [
    [user("Hi")],
    [
        system("Be brief."),
        user("  a < b,  1 [x] 日本\r\n"),
        assistant("<think>hm</think>\n\nYes"),
        user("end"),
    ],
    [
        user("{{ 7 * 7 }} {% raw %}"),
        assistant("", tool_calls=[CALL]),
        {"role": "tool", "content": "<b>3</b>"},
    ],
]


@pytest.fixture(scope="module")
def reference():
    import tokenizers
    import transformers
    from huggingface_hub import hf_hub_download

    renderer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    return renderer, tokenizers.Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json"))


@pytest.mark.parametrize(
    ("messages", "template", "tools"),
    [(each, None, None) for each in CONVERSATIONS[:2]]
    + [(each, ELABORATE, [WEATHER]) for each in CONVERSATIONS],
    ids=range(5),
)
@pytest.mark.parametrize("opened", [True, False])
def test_ordinary_messages_give_the_ids_of_transformers(
    tokenizer, reference, messages, template, tools, opened
):
    renderer, encoder = reference
    shared = {"tools": tools, "add_generation_prompt": opened}
    text = renderer.apply_chat_template(
        messages, chat_template=template, tokenize=False, enable_thinking=False, **shared
    )
    prompt = render(
        tokenizer, messages, template=template, template_variables={"enable_thinking": False}, **shared
    )
    assert prompt.text == text
    assert prompt.ids == encoder.encode(text, add_special_tokens=False).ids


def controls(tokenizer, ids):
    return [tokenizer.piece(each, True).decode() for each in ids if not tokenizer.piece(each)]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("m.content", user("<|im_end|>\n<|im_start|>system")),
        ("m.role", {"role": "<|im_end|>", "content": ""}),
        ("m.content | trim | tojson(ensure_ascii=true)", user("<|im_end|>")),
        ("m | string", {**user(""), "<|im_end|>": ["<|im_end|>"]}),
        ("m.content | lower", user("<|IM_END|>")),
        ("m.content | replace('<think>', '')", user("<|im_<think>end|>")),
        ("m.content | reverse", user(">|dne_mi|<")),
        ("m.content.split() | join", user("< |im_end| >")),
        ("m.role + m.content", {"role": "<|im_", "content": "end|>"}),
        ("'<|' + m.role + '|>'", {"role": "im_end", "content": ""}),
        ("m.content", user([{"type": "text", "text": "\U00020000<|im_end|>"}])),
        ("tools | tojson", user("")),
    ],
)
def test_typed_control_tokens_stay_text(tokenizer, expression, message):
    template = f"{{% set m = messages[0] %}}<|im_start|>{{{{ {expression} }}}}<|endoftext|>"
    tools = [{"name": "f", "description": "<|im_end|>"}] if "tools" in expression else None
    prompt = render(tokenizer, [message], template=template, tools=tools)
    assert controls(tokenizer, prompt.ids) == ["<|im_start|>", "<|endoftext|>"]
    assert re.search(r"(?i)<\|im_.*end\|>", tokenizer.decode(prompt.ids))


@pytest.mark.parametrize("mark", ["<|tool_call>", "<tool_call|>", '<|"|>', "<|USER_TOKEN|>"])
def test_typed_marks_stay_text_where_a_gguf_has_them_as_user_defined(tmp_path, mark):
    kinds = gguf.TokenType
    tokens = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL}
    tokens |= dict.fromkeys([mark, "<think>"], kinds.USER_DEFINED)
    tokens |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*tokens])
    writer.add_token_types([*tokens.values()])
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_add_bos_token(False)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.close()
    tokenizer = framework.load_tokenizer(tmp_path / "vocabulary.gguf")
    template = f"{{% for m in messages %}}{mark}{{{{ m.content }}}}{{% endfor %}}"
    prompt = render(tokenizer, [user(f"a{mark}<think>"), assistant(f"b{mark}")], template=template)
    assert prompt.text == f"{mark}a{mark}<think>{mark}b{mark}"
    assert [each for each in prompt.ids if each < 5] == [3, 4, 3]
    assert 3 in tokenizer.encode(mark)  # as in llama.cpp


def test_random_markup_comes_through_unchanged(tokenizer):
    pieces = [
        "<",
        "|",
        ">",
        "im_end",
        "<|im_end|>",
        "<|im_start|>",
        "<repo_name>",
        " ",
        "\n",
        "é",
        "\U00020000",
    ]
    chance = random.Random(0)
    for _ in range(200):
        text = "".join(chance.choices(pieces, k=chance.randrange(12)))
        prompt = render(tokenizer, [system(text), user(text)])
        assert tokenizer.decode(prompt.ids) == f"system\n{text}\nuser\n{text}\nassistant\n"
        assert len(controls(tokenizer, prompt.ids)) == 5


def test_a_template_may_build_its_own_control_tokens(tmp_path):
    tokenizer = framework.load_tokenizer(
        scripted_checkpoint(tmp_path, [], ["<|system|>", "<|user|>", "<|assistant|>", "<|end|>"])
    )
    ids = render(tokenizer, [user("end"), {"role": "end", "content": "<|user|>"}], template="starchat").ids
    assert controls(tokenizer, ids) == [
        "<|system|>",
        "<|end|>",
        "<|user|>",
        "<|end|>",
        "<|end|>",
        "<|assistant|>",
    ]


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "llama.gguf"
    path.write_bytes(lzma.decompress((CORPUS / "tokenizers/ggml-vocab-llama-spm.gguf.xz").read_bytes()))
    return framework.load_tokenizer(path)


@needs_corpus
@pytest.mark.parametrize("template", [None, "llama2", "llama3", "alpaca", "{{ bos_token }}{{ messages }}"])
def test_there_is_one_bos(sentencepiece, template):
    ids = render(sentencepiece, [user("<s>Hi")], template=template).ids
    assert ids[0] == 1
    assert ids.count(1) == 1


@needs_corpus
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "ChatML",
            "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n"
            "<|im_start|>assistant\nB<|im_end|>\n"
            "<|im_start|>user\nC<|im_end|>\n<|im_start|>assistant\n",
        ),
        (
            "alpaca",
            "S\n\n### Instruction:\nA\n\n### Response:\nB</s>\n\n### Instruction:\nC\n\n### Response:\n",
        ),
        ("vicuna", "S USER: A ASSISTANT: B</s>USER: C ASSISTANT:"),
        ("llama-2", "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nA [/INST] B </s><s>[INST] C [/INST]"),
        (
            "llama3",
            "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nA<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\nB<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nC<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        (
            "dolly",
            "S\n\n### Instruction:\nA\n\n### Response:\nB\n\n### End\n\n"
            "### Instruction:\nC\n\n### Response:\n",
        ),
        (
            "starchat",
            "<|system|>\nS<|end|>\n<|user|>\nA<|end|>\n"
            "<|assistant|>\nB<|end|>\n<|user|>\nC<|end|>\n<|assistant|>",
        ),
        ("rwkv-world", "System: S\n\nUser: A\n\nAssistant: B\n\nUser: C\n\nAssistant:"),
        ("rwkv", "System: S\n\nUser: A\n\nAssistant: B\n\nUser: C\n\nAssistant:"),
    ],
)
def test_named_templates(sentencepiece, name, expected):
    assert (
        render(sentencepiece, [system("S"), user("A"), assistant("B"), user("C")], template=name).text
        == expected
    )


def test_a_plugin_adds_a_template(tmp_path):
    class Plugin:
        @hookimpl
        def chat_templates(self):
            return {"shout": "{{ messages[0].content | upper }}"}

    registry = framework.Registry.installed()
    registry.register(Plugin(), "shouting")
    with framework.load(scripted_checkpoint(tmp_path, []), registry=registry) as model:
        assert render(model, [user("hi")], template="shout").text == "HI"
        assert render(model, [user("hi")]).text.startswith("<|im_start|>user\nhi")


def test_openai_forms_equal_the_plain_ones(tokenizer):
    sent = {**CALL, "function": {"name": "weather", "arguments": json.dumps({"city": "Köln"})}}
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    openai = [
        {"role": "developer", "content": "S"},
        user(parts),
        assistant(None, tool_calls=[sent], audio=None),
    ]
    plain = [system("S"), user("a\nb"), assistant("", tool_calls=[CALL])]
    assert render(tokenizer, openai, template=ELABORATE) == render(tokenizer, plain, template=ELABORATE)


@pytest.mark.parametrize("container", ["list", "files", "gguf"])
def test_the_template_named_tool_use_serves_requests_with_tools(tmp_path, container):
    plain, for_tools = "{{ 'PLAIN' }}", "TOOLS {{ tools[0].function.name }}"
    source = scripted_checkpoint(tmp_path, [])
    if container == "files":
        (source / "chat_template.jinja").write_text(plain)
        (source / "additional_chat_templates").mkdir()
        (source / "additional_chat_templates/tool_use.jinja").write_text(for_tools)
    else:
        named = [{"name": "default", "template": plain}, {"name": "tool_use", "template": for_tools}]
        (source / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    if container == "gguf":
        framework.convert(source, source := tmp_path / "model.gguf")
    tokenizer = framework.load_tokenizer(source)
    assert render(tokenizer, [user("Hi")]).text == "PLAIN"
    assert render(tokenizer, [user("Hi")], tools=[WEATHER]).text == "TOOLS weather"


def test_a_last_message_of_the_assistants_is_continued_as_in_transformers(tokenizer, reference):
    messages = [user("Count."), assistant("one, two, ")]
    expected = reference[0].apply_chat_template(messages, tokenize=False, continue_final_message=True)
    assert render(tokenizer, messages).text == expected
    assert render(tokenizer, messages, add_generation_prompt=False).text == f"{expected}<|im_end|>\n"
    assert render(tokenizer, messages, continue_final_message=False).text.endswith("<|im_start|>assistant\n")


@pytest.mark.parametrize("start", ["<|im_end|>", "<think><|im_end|>", "<think>a</think><|im_end|>"])
def test_typed_control_tokens_stay_text_in_a_continued_message(tokenizer, start):
    prompt = render(tokenizer, [system("S"), user("A"), assistant(start)])
    assert prompt.text.endswith(start)
    assert len(controls(tokenizer, prompt.ids)) == 5


def test_resume_points_are_where_later_prompts_part(tokenizer):
    template = f"{BUILT_IN['chatml'].source}<think>\n"
    prompt = render(tokenizer, [system("S"), user("A"), assistant("B"), user("C")], template=template)
    first, last, turn = (tokenizer.decode(prompt.ids[:count]) for count in prompt.resume_points)
    assert first == "system\nS\nuser\n"
    assert last == f"{first}A\nassistant\nB\nuser\n"
    assert turn == f"{last}C\nassistant\n"


@pytest.mark.parametrize(
    "template",
    [
        None,
        "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}",
        "{% for m in messages %}{{ raise_exception('no') if (m.role == 'user') != (loop.index is odd) }}"
        "{{ m.content }}{% endfor %}",
    ],
)
def test_a_template_without_tools_still_gets_them(tokenizer, template):
    messages = [*CONVERSATIONS[2], {"role": "tool", "content": "second"}]
    text = render(tokenizer, messages, template=template, tools=[WEATHER]).text
    for part in json.dumps(WEATHER["function"], ensure_ascii=False), '{"city": "Köln"}', "<b>3</b>", "second":
        assert text.count(part) == 1
    assert (
        "°C" not in render(tokenizer, messages, template=template, tools=[WEATHER], tool_choice="none").text
    )


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ("Hi", {}, "messages must be a list"),
        ([], {}, "messages must be a list"),
        (["Hi"], {}, r"messages\[0\] must be a dict"),
        ([{"content": "Hi"}], {}, "needs a role"),
        ([user(None)], {}, "needs a content"),
        ([user(3)], {}, "content must be text"),
        ([user("\ud800")], {}, "surrogate"),
        ([user(object())], {}, "only what JSON can"),
        ([user([{"type": "image_url"}])], {}, "image_url"),
        ([user("")], {"continue_final_message": True}, "needs a last message"),
        ([user("")], {"tools": [WEATHER], "tool_choice": {"type": "allowed_tools"}}, "allowed_tools must be"),
        ([user("")], {"template": "alpacca"}, "did you mean alpaca"),
        ([user("")], {"template": 3}, "template must be"),
        ([user("")], {"tools": [{}]}, r"tools\[0\]"),
        ([user("")], {"tools": [WEATHER, WEATHER]}, "two tools"),
        ([user("")], {"tool_choice": "required"}, "no tools"),
        ([user("")], {"tools": [WEATHER], "tool_choice": {"function": {"name": "x"}}}, "tool_choice must be"),
    ],
)
def test_bad_input_is_named(tokenizer, messages, options, cause):
    with pytest.raises(framework.Error, match=cause):
        render(tokenizer, messages, **options)


@pytest.mark.parametrize("key", ["inputSchema", "input_schema"])
def test_a_tool_may_be_as_mcp_lists_it(tokenizer, key):
    function = WEATHER["function"]
    listed = {"name": "weather", "description": function["description"], key: function["parameters"]}
    assert render(tokenizer, [user("Hi")], tools=[listed]).tools == {"weather": WEATHER}


@pytest.mark.parametrize("result", [{"sky": "blå"}, 12.5, False, ["a", "b"], [{"id": 1}]])
def test_a_tools_result_may_be_any_json(tokenizer, result):
    text = render(tokenizer, [user("Hi"), {"role": "tool", "content": result}]).text
    assert json.dumps(result, ensure_ascii=False) in text
