import json

import numpy as np

from opconform import get_op, get_place
from opconform.commands import bench
from opconform.commands.bench import DTYPES, LAYOUTS, _variants
from opconform.harness.call import Call
from opconform.harness.settings import Settings


def test_the_default_workloads_meet_every_dtype_in_every_layout():
    met = {(dtype.name, layout) for _, dtype, layout, _ in _variants(Settings())}
    assert met == {(dtype, layout) for dtype in DTYPES for layout in LAYOUTS}


def test_an_error_in_a_second_turn_is_reported_and_loses_no_timing(monkeypatch, capsys):
    turns = {"cpu": [1e-6], "numpy": [2e-6, 3e-6]}
    monkeypatch.setattr(bench, "stopwatch", lambda place, call, make_dense: turns[place.name].pop)
    call = Call.bind(get_op("negative"), {"x": np.ones(3)})
    assert bench._seconds(list(map(get_place, turns)), call) == {"cpu": 1e-6, "numpy": 2e-6}
    assert "on cpu raised IndexError" in capsys.readouterr().err


def test_places_are_timed_side_by_side_and_reported(cli):
    process = cli("bench", "--place", "cpu", "--place", "numpy", "--op", "add,sum", "--dtype", "int32", "--size", 100)
    assert process.returncode == 0, process.stderr
    timings = json.loads((cli.folder / "opconform-results/benchmarks.json").read_text())["timings"]
    assert {each["layout"] for each in timings if each["op"] == "add"} == set(LAYOUTS)
    assert all(each["seconds"].keys() == {"cpu", "numpy"} for each in timings)
    assert "the fastest of numpy" in process.stdout and (cli.folder / "opconform-results/report.html").exists()
