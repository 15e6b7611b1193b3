"""Python's six comparison operators on global variables match NumPy on every available place."""

import operator
import subprocess
import sys

import numpy as np
import pytest

import opconform

OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def compare_on(place):
    x = np.float32([[3, 4, 10, 14, 9, 18]])
    y = np.float32([[3, 4, 11, 15, 8, 18]])
    opconform.enable_static()
    a = opconform.create_global_var(x.shape, 0.0, "float32", persistable=True)
    b = opconform.create_global_var(y.shape, 10.0, "float32", persistable=True)
    outputs = [compare(a, b) for compare in OPERATORS]

    executor = opconform.Executor(place)
    executor.run(opconform.default_startup_program())
    for feed, left, right in [({}, 0 * x, 10), ({a.name: x}, x, 10), ({b.name: y}, x, y)]:  # a fed value stays
        for compare, result in zip(OPERATORS, executor.run(feed=feed, fetch_list=outputs), strict=True):
            np.testing.assert_array_equal(result, compare(left, right), strict=True)


@pytest.mark.parametrize("place", opconform.place_names())
def test_operators_match_numpy(place):
    """Each place gets its own process, as frameworks do not all load side by side."""
    process = subprocess.run([sys.executable, __file__, place], capture_output=True, text=True)
    if process.stdout.startswith("unavailable"):
        pytest.skip(process.stdout)
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    try:
        compare_on(opconform.get_place(sys.argv[1]))
    except opconform.Unavailable as reason:
        print("unavailable:", reason)
