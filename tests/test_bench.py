import json

from opconform.commands.bench import DTYPES, LAYOUTS, _variants
from opconform.harness.settings import Settings


def test_the_default_workloads_meet_every_dtype_in_every_layout():
    met = {(dtype.name, layout) for _, dtype, layout, _ in _variants(Settings())}
    assert met == {(dtype, layout) for dtype in DTYPES for layout in LAYOUTS}


def test_places_are_timed_side_by_side_and_reported(cli):
    process = cli("bench", "--place", "cpu", "--place", "numpy", "--op", "add,sum", "--dtype", "int32", "--size", 100)
    assert process.returncode == 0, process.stderr
    timings = json.loads((cli.folder / "opconform-results/benchmarks.json").read_text())["timings"]
    assert {each["layout"] for each in timings if each["op"] == "add"} == set(LAYOUTS)
    assert all(each["seconds"].keys() == {"cpu", "numpy"} for each in timings)
    assert "the fastest of numpy" in process.stdout and (cli.folder / "opconform-results/report.html").exists()
