"""A template comes with a file, so it may be broken or wasteful."""

import pytest
from support.chat import assistant, user
from support.scripted import scripted_checkpoint

import framework
from framework.chat import TemplateError, limits, render


def repeatedly(start, step):
    return (
        f"{{% set ns = namespace(x={start}) %}}"
        f"{{% for _ in range(200) %}}{{% set ns.x = {step} %}}{{% endfor %}}{{{{ ns.x }}}}"
    )


@pytest.mark.parametrize(
    "template",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{{ messages.append(1) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{% for b in range(99999) if none %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% set x %}{% for a in range(99999) %}" + "a" * 9999 + "{% endfor %}{% endset %}",
        "{{ 'a' * 10 ** 10 }}",
        "{{ 10 ** 10 * [1] }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'a' | center(10 ** 10) }}",
        "{{ ['a'] | map('center', 10 ** 10) | list }}",
        "{{ 'a'.ljust(10 ** 10) }}",
        "{{ '%9999999999s' % 'a' }}",
        "{{ '%*s' | format(10 ** 10, 'a') }}",
        "{{ '{:{}}'.format('a', 10 ** 10) }}",
        "{{ [1] | tojson(indent=10 ** 10) }}",
        "{{ [1] | batch(10 ** 10, 0) | list }}",
        "{{ ('a' * 99999) | replace('a', 'a' * 99999) }}",
        "{{ range(99999) | join('a' * 99999) }}",
        "{{ ('a' * 99999).join('a' * 99999) }}",
        "{% set x = [] %}{{ x.append(x) }}{{ x }}",
        "{% set x = [1] %}{% for _ in x %}{{ x.append(1) }}{% endfor %}",
        "{% set x = [1] %}{% for _ in range(99) %}{{ x.extend(x) }}{% endfor %}",
        "{% set x = [] %}{% set y = [[x] * 200] * 200 %}{{ x.append('a' * 99999) }}{{ y }}",
        repeatedly("'a'", "ns.x + ns.x"),
        repeatedly("'a'", "ns.x ~ ns.x"),
        repeatedly("'a'", "[ns.x, ns.x]"),
        repeatedly("'a'", "dict(a=ns.x, b=ns.x)"),
        repeatedly("3", "ns.x * ns.x"),
        repeatedly("'\"'", "ns.x | tojson"),
    ],
    ids=lambda template: template[:70],
)
def test_it_is_stopped(tokenizer, template, monkeypatch):
    monkeypatch.setattr(limits, "_SECONDS", 0.3)
    with pytest.raises(TemplateError, match="was stopped"):
        render(tokenizer, [user("Hi")], template=template)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("\n{% for %}", "line 2"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages[5].content }}", "no element 5"),
        ("{% include 'other' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        ("{{" + "(" * 9999, "RecursionError"),
        ("{{ 1 }}" * 99999, "more than"),
    ],
    ids=range(7),
)
def test_a_fault_is_named(tokenizer, template, cause):
    with pytest.raises(TemplateError, match=cause):
        render(tokenizer, [user("Hi")], template=template)


def test_a_template_may_change_its_own_lists(tokenizer):
    template = (
        "{% set x = [] %}{% set _ = x.append(1), x.extend('ab'), x.insert(0, 2) %}{{ x.pop(1) }}{{ x }}"
    )
    assert render(tokenizer, [user("Hi")], template=template).text == "1[2, 'a', 'b']"


def test_the_limits_grow_with_the_conversation(tokenizer):
    messages = [user("a <b> " * 200), assistant("c" * 200)] * 1000
    assert render(tokenizer, messages).text.count("<|im_end|>") == 2000  # the last message is continued


def test_a_broken_template_blocks_only_itself(tmp_path):
    with framework.load(scripted_checkpoint(tmp_path, ["\nok"], template="{% if")) as model:
        with pytest.raises(TemplateError):
            model.chat([user("Hi")])
        assert model.chat([user("Hi")], template="chatml").text == "ok"
