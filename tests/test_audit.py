import opconform
from opconform.harness.audit.auditor import Auditor
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import float32


def test_the_built_in_suites_let_nothing_escape(cli):
    process = cli("audit", "--op", "less,tanh,argmax,take", "--dtype", "float32")
    assert process.returncode == 0, process.stdout
    assert " 0 escaped" in process.stdout and " 0 caught" not in process.stdout


def test_tame_data_lets_faults_escape(cli):
    source = """
        import numpy as np
        from opconform import OpTest

        class TestLess(OpTest):
            def setUp(self):
                rng = np.random.default_rng(0)
                self.op_type, self.inputs = "less", {"X": rng.random((10, 7)), "Y": rng.random((10, 7))}

            def test_output(self):
                self.check_output()
    """
    process = cli("audit", cli.write("test_less.py", source))
    assert process.returncode == 1
    for escape in ("a NaN is dropped", "inputs pass through a narrower float", "strides are ignored"):
        assert f"ESCAPE less/float64: {escape}" in process.stdout
    assert "all zeros" not in process.stdout  # which the test catches
    assert "30 ULP" not in process.stdout  # which cannot change a bool


def test_probes_find_a_gap_without_the_suites_help():
    op = opconform.get_op("exp")
    short = [case for case in plan_cases(opconform.elementwise_cases, op, float32) if case.size < 5000]
    escapes = {escape.fault for escape in Auditor(op, float32, seed=0).audit(short).escapes}
    assert "the tail drops NaN past 65,536 elements" in escapes
    assert "a NaN is dropped" not in escapes
