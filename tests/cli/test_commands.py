"""The commands that print a result and end."""

import json
import re
import shlex
import subprocess
import sys

import click
import numpy as np
import pytest
from support.cli import COMMAND, run_cli
from support.models import SMOLLM2

import framework
from framework.cli import terminal as screen
from framework.loading import registry
from framework.plugin.hooks import hookimpl

TEXT = "The river ran past the mill, and the miller slept.\n" * 12


def test_run_puts_the_text_on_stdout_and_the_rest_on_stderr():
    done = run_cli("run", SMOLLM2, "-n", 8, "--temp", 0, "-s", 5, stdin=b"The capital of France is\n")
    assert done.returncode == 0
    assert done.stdout.startswith(" Paris")
    assert re.search(r"seed 5; prompt: 5 tokens at \d+/s; generated: 8 tokens at", done.stderr)


def test_version():
    done = run_cli("--version")
    assert done.stdout.startswith(f"framework {framework.__version__}\nggml ")
    assert "kernels" in done.stdout


def test_a_command_starts_without_the_heavy_imports():
    script = "import sys, framework.cli.run, framework.cli.chat, framework.cli.embed; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "jinja2", "rich", "prompt_toolkit", "llguidance"} & set(loaded.split())


def test_every_command_has_help(cli):
    names = re.findall(r"^  (\w+) ", cli("--help")[1].split("Commands:")[1], re.MULTILINE)
    assert {"run", "chat", "inspect", "convert", "perplexity", "embed", "tokenize", "bench"} <= set(names)
    assert re.search(r"\nSampling:\n +-s, --seed", cli("run", "-h")[1])
    for name in names:
        assert cli(name, "-h")[1].startswith(f"Usage: framework {name}")


def test_a_plugin_adds_a_command_and_a_broken_one_stops_nothing(cli, monkeypatch):
    class Plugin:
        def __init__(self, offered):
            self.offered = offered

        @hookimpl
        def commands(self):
            return self.offered

    plugins = framework.Registry()
    plugins.register(Plugin([click.Command("say_hi", callback=lambda: print("hi"))]), "polite")
    plugins.register(Plugin(3), "broken")
    monkeypatch.setattr(registry, "default_registry", lambda: plugins)
    assert cli("say_hi") == (0, "hi\n", "")
    assert "say-hi" in cli("--help")[1]


def test_inspect_tokenize_plugins_and_bench(cli, scripted):
    assert re.search(r"architecture +llama", cli("inspect", scripted)[1])
    assert json.loads(cli("inspect", scripted, "--json")[1])["n_layer"] == 1
    assert json.loads(cli("tokenize", SMOLLM2, "Hello world")[1]) == [19556, 905]
    assert cli("tokenize", SMOLLM2, "<|im_end|>", "--special", "--pieces")[1] == "      2  '<|im_end|>'\n"
    assert re.search(r"^llama ", cli("plugins")[1], re.MULTILINE)
    figures = json.loads(cli("bench", scripted, "-p", 16, "-n", 4, "-r", 1, "--json")[1])
    assert figures["prompt"]["tokens"] == 16
    assert figures["generation"]["tokens_per_second"] > 0


def test_perplexity_and_embed_give_the_figures_of_the_library(cli, tiny, tiny_folder):
    _, printed, _ = cli("perplexity", "-m", tiny_folder, "-c", 64, stdin=TEXT.encode())
    assert float(printed) == pytest.approx(tiny.perplexity(TEXT, context_length=64), rel=1e-5)
    expected = tiny.embed(["one", "two"], pooling="last")
    for arguments in [tiny_folder, "one", "two"], ["-m", tiny_folder, "one", "two"], [tiny_folder, "--lines"]:
        _, printed, _ = cli("embed", *arguments, "--pooling", "last", stdin=b"one\r\n\r\ntwo\r\n")
        np.testing.assert_allclose([*map(json.loads, printed.splitlines())], expected, atol=1e-6)


def test_embed_counts_a_bad_texts_place_among_all(cli, tiny_folder):
    status, _, complaint = cli("embed", tiny_folder, "--lines", "-c", 8, stdin=b"a\n" * 258 + b"a" * 20)
    assert status == 1 and complaint.startswith("error: texts[258]: the text has")


def test_tokenize_ignores_no_text(cli, tiny_folder):
    assert "not both" in cli("tokenize", tiny_folder, "one", "-p", "two")[2]


def test_classic_flags_in_both_spellings(cli, tiny, tiny_folder):
    classic = "--n_predict 12 --top_k 50 --top_p 0.9 --repeat_last_n 8 --repeat_penalty=1.3 --ctx_size 64"
    classic += " --batch_size 4 --ignore_eos --temp 0.7 --min_p 0.01 -s 3 -t 1 --mlock"
    sampling = {"top_k": 50, "top_p": 0.9, "repetition_window": 8, "repetition_penalty": 1.3, "min_p": 0.01}
    done = tiny.generate("Hi", max_tokens=12, temperature=0.7, seed=3, ignore_eos=True, **sampling)
    for flags in classic, classic.replace("_", "-"):
        assert cli("run", "-m", tiny_folder, "-p", "Hi", *flags.split())[:2] == (0, done.text + "\n")


def test_each_generation_option_is_a_flag_with_its_default(cli, tiny, tiny_folder):
    text = " ".join(cli("chat", "-h")[1].split())
    for option in framework.GenerationOptions.describe().values():
        assert not option.flags or (option.help in text and all(flag in text for flag in option.flags))
    assert "0 takes the best token. [default: 0.8]" in text
    options = {"smoothing_factor": 0.5, "top_n_sigma": 2, "banned_strings": ["a", "b"], "banned_tokens": [0]}
    flags = "--smoothing-factor 0.5 --top-n-sigma 2 --ban-string a --ban-string b --ban 0 -s 1 -n 40"
    expected = tiny.generate("Hi", seed=1, max_tokens=40, **options).text
    assert cli("run", tiny_folder, "-p", "Hi", *flags.split())[:2] == (0, expected + "\n")


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("4096", 4096), ("2G", 2 << 30), ("512MiB", 512 << 20), ("1.5 k", 1536), ("3MB", 3_000_000)],
)
def test_a_size_may_have_a_unit(cli, scripted, monkeypatch, text, size):
    load, seen = framework.load, {}
    monkeypatch.setattr(framework, "load", lambda path, **given: seen.update(given) or load(path, **given))
    assert cli("run", scripted, "-p", "a", "--prefix-cache-bytes", text)[0] == 0
    assert seen["prefix_cache_bytes"] == size
    for wrong in "-1", "1.5", "2X", "G":
        assert "such as 2G" in cli("run", scripted, "-p", "a", "--cache-bytes", wrong)[2]


@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "closed|Bad file"), (">/dev/full", "No space")])
def test_a_stdout_that_takes_nothing_is_an_error(scripted, tmp_path, redirection, cause):
    def run(*arguments, more=""):
        line = f"echo a | {shlex.join(map(str, [*COMMAND, *arguments]))} {redirection} {more}"
        return subprocess.run(line, shell=True, capture_output=True, text=True, cwd=tmp_path)

    with_model = ([name, scripted] for name in ("run", "chat", "embed", "tokenize", "inspect"))
    for arguments in ["--help"], ["--version"], ["plugins"], *with_model:
        done = run(*arguments)
        assert done.returncode == 1 and "Traceback" not in done.stderr, (arguments, done.stderr)
        assert re.match(f"error: .*({cause})", done.stderr.splitlines()[-1]), (arguments, done.stderr)
    assert run("run", scripted, more=f"2{redirection}").returncode == 1


def test_a_random_seed_is_printed_and_repeats_the_run(cli, tiny_folder):
    arguments = "run", tiny_folder, "--random-prompt", "--verbose-prompt", "-n", 12
    runs = [cli(*arguments, "-s", -1) for _ in range(2)]
    seeds = [re.search(r"seed (\d+)", run[2])[1] for run in runs]
    assert seeds[0] != seeds[1]
    assert cli(*arguments, "-s", seeds[0])[1] == runs[0][1]
    assert re.match(r"the prompt has \d+ tokens:\n +\d+  '\w'", runs[0][2])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-p", "a", "-n", -1, "-c", 0], "bcde"),
        (["-p", "a", "--stop", "d"], "bc"),
        (["-p", r"a\n", "-e"], "XYZ"),
        (["-p", "a", "-l", "0+99"], ""),
        (["-p", "a", "--regex", "q{3}"], "qqq"),
        (["-p", "a", "-j", '{"const": 7}'], "7"),
        (["-p", "!", "-c", 8, "-n", 20, "--overflow", "shift", "--keep", -1], "12" * 10),
        (["-p", "!", "-n", 20, "--draft", "lookup"], "12" * 10),
    ],
)
def test_generation_flags(cli, scripted, flags, expected):
    assert cli("run", scripted, *flags)[:2] == (0, expected + "\n")


@pytest.mark.parametrize("command", [["run", "-n", 8, "-s", 1], ["tokenize"], ["embed"], ["perplexity"]])
def test_a_file_from_windows_equals_a_clean_one(cli, tiny_folder, tmp_path, command):
    def result(content):
        (tmp_path / "prompt.txt").write_bytes(content)
        return cli(*command, tiny_folder, "-f", tmp_path / "prompt.txt")

    status, clean, _ = result(TEXT.encode())
    assert status == 0
    assert result(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))[1] == clean
    for content in TEXT.encode("utf-16"), TEXT.encode("utf-16-le"), "café".encode("cp1252"):
        status, printed, complaint = result(content)
        assert (status, printed) == (1, "")
        assert "encoding" in complaint


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run -p a", "give one MODEL"),
        ("run ./missing.gguf -p a", "missing.gguf"),
        ("run MODEL -f missing.txt", "cannot read missing.txt"),
        ("run MODEL -p a --top_p 7", "top_p must be"),
        ("run MODEL -p abcdef -c 4", "the prompt has 6 tokens"),
        ("run MODEL -p abcdef -c 4 -i", "the prompt has 6 tokens"),
        ("run MODEL -p a --grammar root", "grammar"),
        ("run MODEL -p a -l 12", "expected a token id and a bias"),
        ("run MODEL -p a --lora ./missing.bin", "missing.bin"),
        ("run MODEL Hello", "after -p"),
        ("run MODEL -p a --n_ctx 8", "--context-length"),
        ("chat MODEL --rep_pen 1.1", "--repetition-penalty"),
        ("run MODEL -p a --architecture gpt2", "can only be: llama"),
        ("run MODEL -p a --plugin gpt2", "can only be: llama"),
        ("run MODEL -p a --format ggjt-v3", "can only be: safetensors"),
        ("run MODEL -p a --tokenizer ./missing.json", "missing.json"),
        ("run MODEL -p a -md ./missing.gguf", "missing.gguf"),
        ("chat MODEL --template nonesuch", "no chat template named"),
        ("chat MODEL --load missing.json", "cannot read missing.json"),
        ("embed MODEL a --pooling median", "pooling must be"),
        ("perplexity MODEL -p a", "at least"),
        ("nonesuch", "No such command"),
    ],
)
def test_an_error_names_its_cause(cli, scripted, arguments, cause):
    status, printed, complaint = cli(*(scripted if each == "MODEL" else each for each in arguments.split()))
    assert status in (1, 2)
    assert printed == ""
    assert cause in complaint


def test_a_run_says_when_the_context_ends_it(cli, scripted):
    assert "the context of 8 tokens is full" in cli("run", scripted, "-p", "!", "-c", 8)[2]
    assert "is full" not in cli("run", scripted, "-p", "!", "-c", 8, "-n", 4)[2]


def test_slow_work_shows_a_progress_bar_on_a_terminal_only(cli, tiny_folder, monkeypatch):
    arguments = "perplexity", tiny_folder, "-c", 64, "-p", TEXT
    monkeypatch.setattr(screen, "_PATIENCE", -1)
    assert "Scoring" not in cli(*arguments)[2]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search("Scoring.*100%", cli(*arguments)[2])
