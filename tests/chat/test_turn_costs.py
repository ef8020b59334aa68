"""A turn costs only its new tokens, on models whose caches cannot go back, with their real templates."""

import random
import re

import pytest
from support import families, hybrids
from support.chat import WEATHER, assistant, call, dictating, system, user
from support.corpus import MODERN, needs_modern
from support.models import QWEN_HYBRID, random_checkpoint
from support.scripted import write_controls
from support.server import serving

import framework
from framework.generation.context import shared_length
from framework.testing import small_config

pytestmark = needs_modern

ROOM = {"vocab_size": 320, "max_position_embeddings": 8192}
THOUGHT, ANSWER = "Let me think this over. " * 8, "It is as you say it is. " * 4
THINKING = f"{THOUGHT}\n</think>\n\n{ANSWER}"
# A config, a template, and a reply with reasoning.
FAMILIES = {
    "qwen35": (small_config("qwen3_5_text", **QWEN_HYBRID), "Qwen3.5-4B", THINKING),
    "nemotron": (hybrids.NEMOTRON, "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", THINKING),
    "gemma4": (
        families.GEMMA4_SMALL | {"vocab_size_per_layer_input": 320},
        "google-gemma-4-31B-it",
        f"<|channel>thought\n{THOUGHT}<channel|>{ANSWER}",
    ),
    "gpt-oss": (
        families.GPT_OSS,
        "openai-gpt-oss-120b",
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>final<|message|>{ANSWER}",
    ),
}
RULES = system("Be brief, be kind and be right. " * 10)
QUESTIONS = [user(f"{word} is the question that I have for you. " * 3) for word in ("This", "Here", "Now")]
ON = {"temperature": 0, "reasoning": True}
SLACK = 16  # a copy is not kept for fewer tokens than this


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    config, name, reply = FAMILIES[request.param]
    folder, template = tmp_path_factory.mktemp("turns"), (MODERN / f"templates/{name}.jinja").read_text()
    random_checkpoint(folder, config | ROOM)
    write_controls(folder, sorted(set(re.findall(r"<\|\w+\|?>|<\w+\|>", template))))
    (folder / "chat_template.jinja").write_text(template)
    return folder, reply


class Costs:
    """Checks that each prompt resumes where it parts from the earlier ones."""

    def __init__(self, model):
        self.model, self.seen = model, [[]]

    def check(self, messages, cached, **options):
        ids = framework.chat.render(self.model.tokenizer, messages, **options).ids
        assert cached >= max(shared_length(each, ids) for each in self.seen) - SLACK
        self.seen.append(ids)


def conversations():
    """Three turns, one regenerated, an edited question, and another conversation between two turns."""
    first, second, third = QUESTIONS
    said = assistant(ANSWER, reasoning_content=THOUGHT)
    two = [RULES, first, said, second]
    return [
        [RULES, first],
        two,
        two,
        [RULES, third],
        [*two, said, third],
        [*two, said, user("No, this instead.")],
        [RULES, third, said, first],
    ]


@pytest.mark.parametrize("in_session", [False, True])
def test_in_the_library(family, in_session):
    folder, reply = family
    with framework.load(folder, threads=1) as model, model.session() as session:
        costs, target = Costs(model), session if in_session else model
        for messages in conversations():
            done = target.chat(messages, samplers=[dictating(model, reply)], **ON)
            assert (done.reasoning.strip(), done.text.strip()) == (THOUGHT.strip(), ANSWER.strip())
            costs.check(messages, done.timings.cached_tokens, reasoning=True)
        assert done.timings.cached_tokens > 400


@pytest.mark.parametrize("seed", range(2))
def test_conversations_of_any_lengths_in_any_order(family, seed):
    chance = random.Random(seed)

    def text():
        return "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.choice([5, 30, 90, 300])))

    rules = system(text() * 3)
    histories = [[rules, user(text())] for _ in range(3)]
    with framework.load(family[0], threads=1, batch_size=chance.choice([100, 512])) as model:
        costs = Costs(model)
        for _ in range(14):
            messages = chance.choice(histories)
            done = model.chat(messages, max_tokens=chance.choice([2, 60]), ignore_eos=True, **ON)
            costs.check(messages, done.timings.cached_tokens, reasoning=True)
            match chance.choice(["go on", "go on", "edit", "regenerate"]):
                case "go on":
                    messages += [assistant(text(), reasoning_content=text()), user(text())]
                case "edit":
                    messages[-1] = user(text())


def test_after_calls_whose_reasoning_is_dropped(family):
    folder, reply = family
    asked = assistant("", reasoning_content=THOUGHT, tool_calls=[call("weather", {"city": "Oslo"})])
    result = {"role": "tool", "tool_call_id": "abcdefghi", "content": "Rain, and more rain. " * 5}
    messages = [RULES, QUESTIONS[0]]
    with framework.load(folder, threads=1) as model:
        costs = Costs(model)
        for more in [], [asked, result], [asked, result], [assistant(ANSWER), QUESTIONS[1]]:
            messages = messages + more
            done = model.chat(messages, tools=[WEATHER], samplers=[dictating(model, reply)], **ON)
            costs.check(messages, done.timings.cached_tokens, tools=[WEATHER], reasoning=True)


def test_in_the_server_with_a_fresh_runs_results(family):
    folder, _ = family
    with framework.load(folder, threads=1, prefix_cache_bytes=0) as fresh, serving(folder) as server:
        costs = Costs(fresh)
        for messages in conversations():
            options = {"max_tokens": 40, "ignore_eos": True, "temperature": 0}
            body = {"messages": messages, "logprobs": True, **options}
            done = server.post("/v1/chat/completions", json=body).raise_for_status().json()
            costs.check(messages, done["usage"]["prompt_tokens_details"]["cached_tokens"])
            found = [each["logprob"] for each in done["choices"][0]["logprobs"]["content"]]
            assert found == [each.logprob for each in fresh.chat(messages, logprobs=0, **options).logprobs]
