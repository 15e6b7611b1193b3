"""Backend files as people write them, mistakes included."""

import pytest

QUICK = ("run", "--place", "backend.py", "--dtype", "f32", "--level", "quick")
OPAQUE = """
    import numpy as np, opconform

    class Opaque:
        def __init__(self, values):
            self.values = np.array(values, order="C")

    @opconform.writes_out
    def negative(x, *, out):
        np.negative(x.values.reshape(-1)[:{stop}], out=out.values.reshape(-1)[:{stop}])
        {more}

    KERNELS, GRADIENTS = {{"negative": negative}}, {{"negative": lambda g, x: Opaque(-g.values)}}
    to_device, to_host = Opaque, lambda array: array.values
"""


@pytest.mark.parametrize(
    ("stop", "more", "message"),
    [(None, "", None), (-1, "", "were not written"), (None, "x.values[...] = 1", "the input x was changed")],
)
def test_a_device_array_needs_no_attribute_of_numpys(cli, stop, more, message):
    cli.write("backend.py", OPAQUE.format(stop=stop, more=more))
    process = cli(*QUICK, "--op", "negative")
    assert process.returncode == bool(message)
    assert (message or "conforms") in process.stdout
    assert [row["verdict"] for row in cli.results() if row["check"] == "grad"] == ["pass"]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("lambda x, *, axis: None", "the kernel returned None"),
        ("lambda x, *, axis: x.tolist()", "each item of a list or tuple counts as one"),
        ("lambda x, *, dim: x", "a kernel is called as softmax(x, *, axis=-1)"),
        ("lambda x, *, axis, out: x", "needs @opconform.writes_out"),
        ("lambda x, *, axis: x.softmax(axis)", "AttributeError at backend.py:2:"),
    ],
)
def test_a_usual_mistake_is_named(cli, kernel, message):
    cli.write("backend.py", f"TRAITS = 'flushes_subnormals'\nKERNELS = {{'softmax': {kernel}}}")
    assert message in cli(*QUICK, "--op", "softmax").stdout


def test_the_summary_shows_the_files_own_ops_and_what_was_left_unchecked(cli):
    cli.write("backend.py", "import numpy as np\nKERNELS = {'negative': np.negative}")
    summary = cli(*QUICK).stdout
    assert len(summary.splitlines()) < 15 and "ops with no kernel" in summary
    assert "no gradient kernel, so none was checked: negative" in summary


def test_a_rerun_shows_what_the_kernel_prints_and_its_script_stands_alone(cli):
    cli.write("backend.py", "KERNELS = {'negative': lambda x: print('in the kernel') or 0 - x}")
    summary = cli(*QUICK, "--op", "negative").stdout
    assert "in the kernel" not in summary
    script = summary.partition("script: ")[2].split()[0]
    assert "AssertionError" in cli.python(script).stderr
    assert "in the kernel" in cli(*cli.failures()[0]["rerun"].split()[1:]).stdout


def test_a_backend_may_name_an_op_that_the_test_file_declares(cli):
    cli("new", "soft_sign")
    cli.write("backend.py", "KERNELS = {'soft_sign': lambda x: x}")
    assert "import its declaration" in cli(*QUICK).stderr
    assert cli(*QUICK, "test_soft_sign.py").returncode == 1
    assert {row["place"] for row in cli.results() if row["failed"]} == {"backend.py"}


def test_a_run_in_which_only_another_place_was_checked_is_no_pass(cli):
    cli.write("backend.py", "KERNELS = {'negative': abs}")
    cli.write(
        "test_fixed_place.py",
        """
        import numpy as np, opconform

        class TestOnCpu(opconform.OpTest):
            op_type, inputs = "negative", {"X": np.float32([1])}
            def test(self): self.check_output_with_place(opconform.CPUPlace())
        """,
    )
    process = cli(*QUICK, "test_fixed_place.py")
    assert process.returncode == 2 and "nothing ran on backend.py" in process.stderr
