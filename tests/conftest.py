import json
import subprocess
import sys
import textwrap

import pytest


class Command:
    """The command line, run in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, source):
        path = self.folder / name
        path.write_text(textwrap.dedent(source))
        return path

    def python(self, *words):
        return subprocess.run([sys.executable, *map(str, words)], cwd=self.folder, capture_output=True, text=True)

    def __call__(self, *words):
        return self.python("-m", "opconform", *words)

    def record(self, out="opconform-results"):
        return json.loads((self.folder / out / "results.json").read_text())

    def results(self, out="opconform-results"):
        return self.record(out)["results"]

    def failures(self, out="opconform-results"):
        return [failure for result in self.results(out) for failure in result["failures"]]


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)
