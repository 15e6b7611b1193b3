"""Comparisons and tests of a value's class."""

from functools import partial

from opconform import elementwise_cases, generate_tests
from opconform.suites.elementwise_fills import around_threshold

TOLERANCES = [
    {},
    {"equal_nan": True},
    {"rtol": 0.25, "atol": 0.0},
    {"rtol": 0.0, "atol": 0.01},
    {"rtol": 0.0, "atol": 0.0},
]

generate_tests(globals(), "equal not_equal less less_equal greater greater_equal", elementwise_cases)
generate_tests(globals(), "isfinite isinf isnan signbit", elementwise_cases)
generate_tests(
    globals(), "isclose", partial(elementwise_cases, attrs=TOLERANCES, more_fills=[around_threshold], promotes=False)
)
