"""Running an op's built-in suite on one kernel, in this process."""

from importlib import import_module

import opconform
from opconform.harness.checks import Examiner
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import as_dtype
from opconform.harness.settings import Settings


def cases_of(name, dtype):
    op = opconform.get_op(name)
    suite = getattr(import_module(f"opconform.suites.{op.family}"), f"Test{name.title().replace('_', '')}")
    return plan_cases(suite.cases, op, as_dtype(dtype))


def first_failure(name, dtype, kernel, gradient=None, traits=(), seed=0, errors=False):
    """The first failure's text, or None. Invalid input is tried only with `errors`."""
    place = opconform.get_place(opconform.Place({name: kernel}, {name: gradient} if gradient else {}, traits=traits))
    examiner = Examiner(opconform.get_op(name), as_dtype(dtype), place, Settings(seed=seed))
    calls = 0
    for case in cases_of(name, dtype):
        if examiner.applies(case) and (errors or case.check != "errors"):
            result = examiner.examine(case)
            calls += result.cases
            if result.failures:
                return f"{result.failures[0].kind}: {case.id}: {result.failures[0].message}"
    assert calls > 20
    return None


def reference(name, gradient=False):
    place = opconform.get_place("reference")
    return (place.gradients if gradient else place.kernels)[name]


def with_result(change, name):
    def kernel(*args, **attrs):
        out = reference(name)(*args, **attrs)
        return tuple(map(change, out)) if isinstance(out, tuple) else change(out)

    return kernel
