import subprocess
import sys
import tempfile

COMMAND = [sys.executable, "-m", "framework"]


def run_cli(*arguments, stdin=b"", **settings):
    """Runs the command outside the checkout. stdout and stderr come back as text."""
    settings.setdefault("cwd", tempfile.gettempdir())
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, **settings)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done
