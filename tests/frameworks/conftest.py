import json
import os
import subprocess
import sys

import pytest

# A reproducer may need nothing of ours. The names stay unimportable in whatever the script imports, too.
STANDALONE = "import runpy, sys; sys.modules['opconform'] = None; runpy.run_path(sys.argv[1])"


@pytest.fixture
def run(tmp_path):
    """The results of a run at the default level, as dictionaries."""

    def results(place, ops, dtypes=()):
        words = ["--place", place, "-n", "0", "--out", tmp_path / "out"]
        for option, names in (("--op", ops), ("--dtype", dtypes)):
            words += [option, names if isinstance(names, str) else ",".join(names)] * bool(names)
        environment = {"OMP_WAIT_POLICY": "passive"} | dict(os.environ)
        command = [sys.executable, "-m", "opconform", "run", *words]
        process = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert process.returncode in (0, 1), process.stdout + process.stderr
        record = json.loads((tmp_path / "out" / "results.json").read_text())
        assert not record["problems"]
        return record["results"]

    return results


@pytest.fixture
def fails_standalone(tmp_path):
    """What a script says as it fails, if it does. It must not be for want of a name or a module."""

    def complaint(script):
        (path := tmp_path / "reproducer.py").write_text(script)
        process = subprocess.run([sys.executable, "-c", STANDALONE, path], capture_output=True, text=True)
        assert not any(word in process.stderr for word in ("NameError", "ModuleNotFoundError", "SyntaxError"))
        return process.returncode and (process.stderr.strip() or f"status {process.returncode}")

    return complaint
