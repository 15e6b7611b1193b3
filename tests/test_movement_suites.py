"""The references and suites of the ops that move, pick, order or create elements."""

import bisect
import math
from collections import Counter
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from examining import cases_of, first_failure, reference, with_result

import opconform
from opconform.harness.differences import finite_differences
from opconform.harness.dtypes import accumulator, bfloat16, float64
from opconform.harness.expectation import Expectation

FAMILIES = ("manipulation", "indexing", "ordering", "creation", "window", "random")
OPS = [op for op in opconform.all_ops().values() if op.family in FAMILIES]
MOVES = [op.name for op in OPS if op.family in FAMILIES[:2] and op.name not in ("one_hot", "nonzero")]


@pytest.mark.parametrize("op", [op for op in OPS if op.gradient], ids=repr)
def test_the_gradient_agrees_with_finite_differences(op):
    ordinary = [each for each in cases_of(op.name, float64) if each.check == "grad" and not each.base and each.size]
    ordinary = [each for each in ordinary if "padding_idx" not in each.arguments]  # which withholds a gradient
    rng = np.random.default_rng(0)
    for case in sorted(ordinary, key=lambda each: abs(each.size - 40))[: 1 if op.name == "dropout" else 4]:
        call = case.build(op, float64, 0).map(lambda _, x: rng.standard_normal(x.shape) if x.dtype == float64 else x)
        expectation = Expectation(call)
        for want, (estimate, error) in zip(expectation.wants, finite_differences(expectation.wide), strict=True):
            # The stated error omits terms that cancel: a long double roundoff of each, over a step of 5e-12.
            assert (np.abs(want - estimate) <= error + 1e-7).all(), case.id
            assert error.max(initial=0) < 1e-5


@pytest.mark.parametrize("op", OPS, ids=repr)
def test_the_rule_accepts_the_reference(op, monkeypatch):
    """A run spares the rule whenever an output has the reference's bits."""
    monkeypatch.setattr("opconform.harness.expectation.identical", lambda got, want: False)
    gradient = op.gradient and reference(op.name, gradient=True)
    dtype = bfloat16 if bfloat16 in op.dtypes else op.dtypes[0]
    assert first_failure(op.name, dtype, reference(op.name), gradient) is None


def as_dense(name):
    def misread(x):
        if isinstance(x, list):
            return list(map(misread, x))
        return x.ravel("K").reshape(x.shape) if isinstance(x, np.ndarray) else x

    return lambda x, *args, **attrs: reference(name)(misread(x), *args, **attrs)


def without_tail(out, past=65536):
    if out.size > past:
        out.flat[-8:] = 0
    return out


@pytest.mark.parametrize("name", MOVES)
def test_a_faulty_move_fails(name):
    faults = [lambda out: out.astype(np.float32).astype(out.dtype), lambda out: out + 0.0, np.nan_to_num]
    faults += [partial(without_tail, past=60000 if name == "masked_select" else 65536)]
    if name == "scatter_add":  # the sign of a zero sum is free
        del faults[1]
    for kernel in [*(with_result(fault, name) for fault in faults), as_dense(name)]:
        assert first_failure(name, "float64", kernel)
    if name != "embedding":
        assert first_failure(name, "int64", with_result(lambda out: out.astype(float).astype(out.dtype), name))


@pytest.mark.parametrize("name", ["take", "take_along_axis", "gather_nd", "scatter", "scatter_add", "embedding"])
@pytest.mark.parametrize("bits", [8, 16, 32])
def test_a_narrow_index_fails(name, bits):
    def kernel(x, indices, *rest, **attrs):
        return reference(name)(x, np.where(indices < 0, indices, indices.astype(f"uint{bits}")), *rest, **attrs)

    assert first_failure(name, "float32", kernel, errors=True)


def test_an_index_that_wraps_needs_a_trait():
    def wrapping(x, indices, *, axis):
        return np.take_along_axis(x, indices % max(x.shape[axis], 1), axis)

    assert "missing-error" in first_failure("take_along_axis", "int8", wrapping, errors=True)
    assert first_failure("take_along_axis", "int8", wrapping, traits=["unchecked_indices"], errors=True) is None


def scattered(combine, x, indices, updates, *, axis, work=None):
    """Last update first."""
    out, where = x.astype(work or accumulator(x.dtype), order="C"), list(np.indices(indices.shape, sparse=True))
    where[axis] = indices % max(x.shape[axis], 1)
    combine(
        out.reshape(-1), np.ravel_multi_index(where, x.shape).ravel()[::-1], updates.astype(out.dtype).ravel()[::-1]
    )
    return out.astype(x.dtype)


def test_any_duplicate_may_win_a_scatter_but_they_are_not_added():
    assert first_failure("scatter", "float32", partial(scattered, np.put)) is None

    def averaging(out, targets, updates):
        out[targets] = np.where(np.bincount(targets, minlength=1)[targets] > 1, updates / 2, updates)

    assert "none of the updates" in first_failure("scatter", "float32", partial(scattered, averaging))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex64", "int8"])
def test_scatter_add_may_take_any_order(dtype):
    assert first_failure("scatter_add", dtype, partial(scattered, np.add.at)) is None


def test_scatter_add_may_not_lose_updates():
    assert first_failure("scatter_add", "float16", partial(scattered, np.add.at, work=np.float16))
    assert first_failure("scatter_add", "float32", partial(scattered, lambda out, at, x: np.put(out, at, out[at] + x)))


def order_by(key, x, *, axis, descending, stable=True):
    """Python's sort, which is stable in both directions."""

    def of_lane(lane):
        keys = list(map(key, lane.tolist()))
        return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=descending), int)

    return np.apply_along_axis(of_lane, axis, x) if x.size else np.zeros(x.shape, int)


def total_order(value):
    return (1, 0, 0) if value != value else (0, value, math.copysign(1, value))


def negated_order(x, *, axis, descending, stable):
    """NaN stays last when descending."""
    return np.argsort(-x if descending else x, axis, stable=stable)


def sorting(order):
    return lambda x, **attrs: np.take_along_axis(x, order(x, **attrs), attrs["axis"])


def top(order):
    def kernel(x, k, *, axis, largest):
        indices = order(x, axis=axis, descending=largest, stable=True).take(np.arange(k), axis)
        return np.take_along_axis(x, indices, axis), indices

    return kernel


def reversed_when_descending(x, *, axis, descending, stable):
    return np.flip(np.argsort(x, axis, stable=True), axis if descending else ())


def test_every_right_order_passes():
    for order in (partial(order_by, total_order), negated_order):
        assert first_failure("argsort", "float32", order) is None
        assert first_failure("sort", "float64", sorting(order)) is None
    assert (
        first_failure("sort", "float32", lambda x, **a: np.flip(np.sort(x, a["axis"]), [a["axis"]] * a["descending"]))
        is None
    )
    assert "a +0" in first_failure("sort", "float32", with_result(lambda out: out + 0, "sort"))
    assert first_failure("sort", "float32", sorting(reversed_when_descending)) is None
    assert first_failure("topk", "uint64", top(partial(order_by, int))) is None
    assert "lowest" in first_failure("topk", "float32", top(reversed_when_descending))
    assert first_failure("topk", "float32", top(reversed_when_descending), traits=["unordered_ties"]) is None


@pytest.mark.parametrize(
    ("dtype", "order"),
    [
        ("float32", reversed_when_descending),
        ("int32", lambda x, **attrs: negated_order(x.astype(int), **attrs | {"stable": x.size < 65536})),
        ("float32", partial(order_by, float)),
        ("int64", partial(order_by, float)),
        ("float64", lambda x, **attrs: negated_order(x.astype(np.float32), **attrs)),
        ("uint8", negated_order),
        ("int16", negated_order),
        ("float32", lambda x, **attrs: negated_order(x, **attrs) % 65536),
    ],
)
def test_a_faulty_order_fails(dtype, order):
    assert first_failure("argsort", dtype, order).startswith("wrong-value")


def test_the_gradients_of_ties_may_be_swapped_but_not_dropped():
    def gradient(g, x, **attrs):
        dx = np.zeros_like(x)
        np.put_along_axis(dx, reversed_when_descending(x, **attrs), g, attrs["axis"])
        return dx

    def first_of_ties_only(g, x, **attrs):
        ranked, axis = reference("sort")(x, **attrs), attrs["axis"]
        return gradient(g * (np.diff(ranked, axis=axis, prepend=np.nan) != 0), x, **attrs)

    assert first_failure("sort", "float32", reference("sort"), gradient) is None
    assert "/grad/" in first_failure("sort", "float32", reference("sort"), first_of_ties_only)


@pytest.mark.parametrize("key", [total_order, lambda value: total_order(value)[:2]])
def test_searchsorted_agrees_with_bisect(key):
    def kernel(x, y, *, side, sorter):
        find, keys = getattr(bisect, f"bisect_{side}"), (x if sorter is None else x[sorter]).tolist()
        found = {
            value: find(keys, key(value), key=key) for value in set(y.ravel().tolist()) if value and value == value
        }
        return np.array([found.get(v) or find(keys, key(v), key=key) for v in y.ravel().tolist()], int).reshape(y.shape)

    assert first_failure("searchsorted", "float32", kernel) is None


def test_isin_agrees_with_a_set():
    def kernel(x, y, *, invert, key=lambda value: value):
        members = set(map(key, y.ravel().tolist()))
        return np.array([(key(each) in members) != invert for each in x.ravel().tolist()], bool).reshape(x.shape)

    assert first_failure("isin", "float64", kernel) is None
    assert first_failure("isin", "float64", partial(kernel, key=repr))
    assert first_failure("isin", "int64", partial(kernel, key=float))


def by_first_occurrence(x, key=lambda value: value, pick=min):
    keys, positions = list(map(key, x.ravel().tolist())), {}
    for position, each in enumerate(keys):
        positions[each] = pick(positions.get(each, position), position)
    numbers, first = {each: number for number, each in enumerate(positions)}, np.array([*positions.values()], int)
    inverse = np.array([numbers[each] for each in keys], int).reshape(x.shape)
    return x.ravel()[first], first, inverse, np.array([*Counter(keys).values()], int)


def test_unique_values_may_come_in_any_order():
    assert first_failure("unique_all", "float32", by_first_occurrence) is None
    assert first_failure("unique_all", "float32", partial(by_first_occurrence, key=repr))
    assert first_failure("unique_all", "int64", partial(by_first_occurrence, key=float))
    assert "first occurs" in first_failure("unique_all", "int8", partial(by_first_occurrence, pick=max))
    assert "count" in first_failure("unique_counts", "int32", lambda x: (np.unique(x), np.unique_counts(x)[1] % 65536))


def test_ranges_are_rounded_once():
    assert reference("arange")(2**64 - 1, 2**64 - 6, -2, dtype=np.dtype("uint64")).tolist() == [
        2**64 - n for n in (1, 3, 5)
    ]
    assert reference("arange")(0.1, 4.9, 0.7, dtype=float64).tolist() == [
        float(Fraction(0.1) + i * Fraction(0.7)) for i in range(7)
    ]
    exact = [float(Fraction(0.1) + i * (Fraction(2.3) - Fraction(0.1)) / 6) for i in range(7)]
    assert reference("linspace")(0.1, 2.3, 7, dtype=float64, endpoint=True).tolist() == exact


def test_a_range_may_round_its_step_but_not_accumulate_it():
    def arange(start, stop, step, *, dtype, ramp):
        start, stop = (0, start) if stop is None else (start, stop)
        steps = np.full(max(math.ceil((stop - start) / step), 0), step, dtype)
        return (dtype.type(start) + ramp(steps)).astype(dtype)

    assert (
        first_failure("arange", "float32", partial(arange, ramp=lambda s: s * np.arange(s.size, dtype=s.dtype))) is None
    )
    assert first_failure("arange", "float32", partial(arange, ramp=lambda steps: steps.cumsum() - steps))

    def linspace(start, stop, num, *, dtype, endpoint, number=None):
        number = number or dtype.type
        share = np.arange(num).astype(number) / number(max(num - endpoint, 1))
        return (number(start) * (1 - share) + number(stop) * share).astype(dtype)

    assert first_failure("linspace", "float32", linspace) is None
    assert first_failure("linspace", "float64", partial(linspace, number=np.float32))
