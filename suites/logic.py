"""Logical and bitwise ops, and selection."""

from functools import partial

from opconform import elementwise_cases, generate_tests
from opconform.suites.elementwise_fills import shift_counts

generate_tests(globals(), "logical_and logical_or logical_xor logical_not where", elementwise_cases)
generate_tests(globals(), "bitwise_and bitwise_or bitwise_xor bitwise_invert", elementwise_cases)
generate_tests(
    globals(), "bitwise_left_shift bitwise_right_shift", partial(elementwise_cases, more_fills=[shift_counts])
)
