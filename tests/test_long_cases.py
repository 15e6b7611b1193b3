"""The shortcuts for long cases must say what judging every element would."""

import numpy as np
import pytest

import opconform
from opconform import Data, case, fills
from opconform.harness.dtypes import as_dtype
from opconform.harness.expectation import Mismatch
from opconform.harness.sample import Sample

CASES = [
    ("add", case("output", x=Data((1000,)), y=Data((1000,)), period=7, fill=fills.mixed)),
    ("add", case("output", x=Data((31, 9)), y=Data((9,)), period=4)),
    ("add", case("output", x=Data((31, 1)), y=Data((31, 9)), period=4)),
    ("exp", case("output", x=Data((30, 10)), period=10)),
    ("hypot", case("output", x=Data((200, 200)), y=Data((200,)))),
]


def verdict(judge, got):
    try:
        judge((got,))
    except Mismatch as fault:
        return str(fault), fault.kind, fault.index, fault.got.tobytes(), str(fault.want)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(("name", "long_case"), CASES)
@np.errstate(all="ignore")
def test_a_shortcut_finds_the_same_fault(name, long_case, seed):
    rng = np.random.default_rng(seed)
    dtype = as_dtype(rng.choice(["float16", "float32", "float64"]))
    sample = Sample(long_case, opconform.get_op(name), dtype, seed, "default", frozenset())
    got = sample.expectation.rounded[0].copy()
    assert verdict(sample.judge, got) is None
    for _ in range(rng.integers(1, 3)):
        start = rng.choice([0, rng.integers(got.size), got.size - 1 - rng.integers(4)])
        spoilt = got.reshape(-1)[start : rng.choice([start + 1, got.size]) : rng.choice([1, long_case.period or 3])]
        spoilt[...] = rng.choice([77.0, np.inf]) if rng.integers(2) else fills.step(spoilt, 30)
    assert verdict(sample.judge, got) == verdict(sample.expectation.judge, got)
