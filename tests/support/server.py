"""Runs `framework serve` on a free loopback port."""

import contextlib
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

from support.cli import COMMAND

ENDLESS = {"prompt": "a", "ignore_eos": True, "max_tokens": 100_000, "max_length": 100_000}
ENDLESS |= {"options": {"ignore_eos": True}}


def eventually(condition, seconds=30):
    """The first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


class Server(httpx.Client):
    def __init__(self, process, log_file):
        self.process, self._log_file = process, log_file
        eventually(lambda: "KoboldAI: " in self.log or process.poll() is not None, 600)
        assert process.poll() is None, self.log
        self.url = re.search(r" at (http://\S+)", self.log)[1]
        super().__init__(base_url=self.url, timeout=120, trust_env=False)

    @property
    def log(self):
        return self._log_file.read_text()

    def openai(self, key="unused"):
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def anthropic(self, key="unused"):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, api_key=key, max_retries=0)

    def ollama(self, **headers):
        import ollama

        return ollama.Client(self.url, headers=headers, trust_env=False)

    def metric(self, name):
        """The sum of the samples whose lines start so."""
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"framework_{name}"))

    def wait_until_idle(self):
        eventually(lambda: self.metric("queue") == self.metric("running") == self.metric("waiting") == 0)


@contextlib.contextmanager
def serving(*arguments, **settings):
    with tempfile.TemporaryDirectory() as folder, (log_file := Path(folder) / "log").open("w") as log:
        command = [*COMMAND, "serve", "--port", "0", *map(str, arguments), "--threads", "1"]
        with subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, **settings) as process:
            try:
                with Server(process, log_file) as server:
                    yield server
                    assert "Traceback" not in server.log and "failed" not in server.log, server.log
            finally:
                process.kill()


def events(response):
    """The JSON in a stream."""
    assert response.status_code == 200, response.read()
    for line in response.iter_lines():
        if line.startswith(("data: {", "{")):
            yield json.loads(line.removeprefix("data: "))
