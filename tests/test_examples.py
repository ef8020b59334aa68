"""The examples in the manual."""

import runpy
import sys
from pathlib import Path

from support.models import SMOLLM2

ROOT = Path(__file__).parents[1]
NOTES = {
    "garden.txt": "Tomatoes need watering every morning.\n\nThe shed's key is under the blue pot.",
    "office.md": "Invoices are paid on Fridays.\n\nThe wireless password is marmalade.",
    "travel.md": "The night train to Vienna leaves at 21:40.\n\nPack a warm coat for the mountains.",
}


def test_a_question_about_a_folder_is_answered(tmp_path, monkeypatch, capsys):
    script = ROOT / "examples/ask_folder.py"
    assert script.read_text() in (ROOT / "docs/embeddings.md").read_text()
    for name, text in NOTES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path), "What is the wireless password?", SMOLLM2])
    runpy.run_path(str(script))
    passages, _, answer = capsys.readouterr().out.partition("Answer:")
    assert passages.startswith("[office.md] The wireless password") and "marmalade" in answer


def test_the_manual_shows_the_batch_job_as_it_is():
    assert (ROOT / "examples/ray_data.py").read_text() in (ROOT / "docs/batch-jobs.md").read_text()
