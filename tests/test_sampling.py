from opconform.harness import fills
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import float16, float32
from opconform.harness.op import get_op
from opconform.harness.sampling import sampled
from opconform.harness.settings import Settings
from opconform.suites.elementwise_cases import elementwise_cases


def cases_of(op, dtype):
    return plan_cases(elementwise_cases, get_op(op), dtype)


def shapes_of(cases):
    return {(case.check == "grad", *(each.shape for each in case.operands())) for case in cases}


def test_a_sample_has_few_shapes_and_the_telling_data():
    sample = sampled(cases_of("exp", float32), get_op("exp"), float32, Settings())
    assert len(shapes_of(sample)) == 16
    assert {fills.binades, fills.extremes, fills.mixed} <= {case.fill for case in sample}
    assert any(case.size > 65536 for case in sample)
    assert fills.every in {case.fill for case in sampled(cases_of("exp", float16), get_op("exp"), float16, Settings())}


def test_refusals_cost_no_compilation_and_all_run():
    cases = cases_of("add", float16)
    assert {case for case in cases if case.check == "errors"} <= set(sampled(cases, get_op("add"), float16, Settings()))


def test_a_narrow_selection_is_not_sampled():
    assert sampled(cases_of("add", float32), get_op("add"), float32, Settings(ops=("add",))) is None
