from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from support.generation import GREEDY, evaluated, record_passes
from support.models import TINY_LLAMA, random_checkpoint, random_ids

import framework
from framework.generation import prefixes


def test_a_session_keeps_its_text_whatever_else_runs(folder, fresh):
    with (
        framework.load(folder, context_length=1024, prefix_cache_bytes=0) as model,
        model.session() as session,
    ):
        prompt, passes = random_ids(50), record_passes(model)
        session.append(prompt)
        first = session.generate(**GREEDY)
        assert session.tokens == prompt + first.tokens
        model.generate(random_ids(50, 1), **GREEDY)
        whole = [*session.tokens, 7, 8]
        evaluated(passes)
        assert session.generate(whole, **GREEDY).tokens == fresh(whole, **GREEDY).tokens
        assert evaluated(passes) == 3 + 11


def test_forks_and_rewinds_give_a_fresh_runs_text(model, fresh):
    session = model.session()
    session.generate(random_ids(70), **GREEDY)
    twin, before = session.fork(), session.tokens
    twin.append("xy")
    assert twin.tokens == before + model.tokenize("xy")
    assert session.tokens == before
    for each, length in (twin, 84), (session, 70), (twin, -30), (session, 1):
        expected = each.tokens[:length]
        each.rewind(length)
        assert each.tokens == expected
        assert each.generate(**GREEDY).tokens == fresh(expected, **GREEDY).tokens
    for length in 99, -99, 1.0, None:
        with pytest.raises(framework.OptionError, match="length"):
            session.rewind(length)


def test_a_stream_that_is_left_early(model, fresh):
    session = model.session()
    with session.stream([1, 2], **GREEDY) as stream:
        read = next(stream).tokens + next(stream).tokens
    assert session.tokens == [1, 2, *read]
    for each in session.fork(), session:
        done = each.generate(**GREEDY)
        assert done.tokens == fresh([1, 2, *read], **GREEDY).tokens
        assert done.timings.cached_tokens >= 3


def test_a_stream_that_another_thread_left_unread(tiny):
    session = tiny.session()
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(session.stream, [1], ignore_eos=True).result()
    for _ in range(2):  # the first fills it up, and the second takes its place
        tiny.generate([2], **{**GREEDY, "max_tokens": 40})
    stream.cancel()
    assert session.fork().generate(**GREEDY).timings.prompt_tokens == 1


def test_a_finished_stream_does_not_keep_a_closed_sessions_memory(tiny):
    with tiny.session() as session:
        stream = session.stream(random_ids(100), **GREEDY)
        stream.result()
    assert tiny.runner.engine.bytes_in_use() == 0


def test_closing_frees_it(tiny):
    with tiny.session() as session:
        session.append("abc")
        assert tiny.runner.engine.bytes_in_use() > 0
    assert tiny.runner.engine.bytes_in_use() == 0
    for call in session.generate, session.fork:
        with pytest.raises(framework.EngineError, match="session is closed"):
            call()


def test_appended_text_is_tokenised_in_its_place(smollm2):
    session = smollm2.session()
    session.append("Hello")
    session.append(" world")
    assert session.tokens == smollm2.tokenize("Hello world")


@pytest.mark.parametrize("length", [0, 20, 52])
def test_a_restored_session_goes_on_without_evaluating(model, folder, fresh, tmp_path, length):
    session = model.session()
    session.generate(random_ids(40), **GREEDY)
    session.rewind(length)
    session.save(tmp_path / "saved")
    assert [each.name for each in tmp_path.iterdir()] == ["saved"]
    with framework.load(folder, context_length=512, threads=1) as other:
        restored = other.restore_session(str(tmp_path / "saved"))
        assert restored.tokens == session.tokens
        if length:
            done = restored.generate(**GREEDY)
            assert done.tokens == fresh(session.tokens, **GREEDY).tokens
            assert done.timings.prompt_tokens == 0


@pytest.fixture
def saved(tiny, tmp_path):
    session = tiny.session()
    session.append("some text")
    session.save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize(
    "options", [{"cache_type": "f32"}, {"quantize": "q8_0"}, {"overrides": {"llama.rope.freq_base": 500.0}}]
)
def test_a_session_is_refused_under_other_options(tiny_folder, saved, options):
    with (
        framework.load(tiny_folder, **options) as other,
        pytest.raises(framework.FormatError, match="another model"),
    ):
        other.restore_session(saved)


def test_a_session_is_refused_under_another_adapter(tiny_folder, saved, tmp_path):
    import peft
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
    adapter = tmp_path / "adapter"
    peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False)).save_pretrained(adapter)
    with framework.load(tiny_folder, lora=adapter) as adapted:
        with pytest.raises(framework.FormatError, match="another model"):
            adapted.restore_session(saved)
        adapted.session().save(saved)
    with framework.load(tiny_folder, lora=adapter) as same:
        assert same.restore_session(saved).tokens == []
    with framework.load(tiny_folder, lora=(adapter, 0.5)) as weaker, pytest.raises(framework.FormatError):
        weaker.restore_session(saved)


def test_one_changed_weight_makes_another_model(saved, tmp_path):
    random_checkpoint(tmp_path / "copy", TINY_LLAMA)
    with framework.load(tmp_path / "copy") as same:
        assert same.restore_session(saved).tokens == same.tokenize("some text")
    weights = safetensors.numpy.load((tmp_path / "copy/model.safetensors").read_bytes())
    weights["model.layers.1.mlp.up_proj.weight"][77, 13] += np.float32(1e-3)
    safetensors.numpy.save_file(weights, tmp_path / "copy/model.safetensors")
    with (
        framework.load(tmp_path / "copy") as other,
        pytest.raises(framework.FormatError, match="another model"),
    ):
        other.restore_session(saved)


def test_any_damage_is_refused_and_changes_nothing(tiny, saved):
    whole, session = saved.read_bytes(), tiny.session()
    session.append([1, 2])
    for at in [*range(0, 100, 3), *range(100, len(whole), 499), len(whole) - 1]:
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :]:
            saved.unlink()
            saved.write_bytes(damaged)
            with pytest.raises(framework.FormatError, match=saved.name):
                session.restore(saved)
    assert session.tokens == [1, 2]


def test_a_path_may_start_at_home(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = tiny.session(), tiny.session()
    first.append([1, 2, 3])
    first.save("~/story")
    second.restore("~/story")
    assert (second.tokens, (tmp_path / "story").is_file()) == ([1, 2, 3], True)


def test_bad_paths(tiny, saved, tmp_path):
    session = tiny.session()
    (tmp_path / "folder").mkdir()
    for path in tmp_path / "missing/file", tmp_path / "folder", saved / "file", 5, "", "a\0b":
        for call in session.save, session.restore:
            with pytest.raises(framework.Error):
                call(path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["folder", "saved"]


@pytest.mark.parametrize(("length", "cached"), [(3, 0), (4, 4), (40, 40)])
def test_a_state_is_copied_only_for_enough_tokens(folders, monkeypatch, length, cached):
    model = framework.load(folders["recurrent"])
    monkeypatch.setattr(prefixes, "_STATE_BYTES_A_TOKEN", model.runner.engine.footprint.state_bytes // 4)
    first, again = (model.generate([7] * length, max_tokens=4, seed=1, ignore_eos=True) for _ in range(2))
    assert (again.tokens, again.timings.cached_tokens) == (first.tokens, cached)
