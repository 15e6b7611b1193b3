"""Sorts and sets have several right answers, so they are judged by their properties."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import Array, float_format, is_inexact
from opconform.reference_kernels.moves import exact_indices, first_of, same

Read: TypeAlias = Callable[[Array], Array]


def stable_order(x: Array, axis: int, descending: bool) -> Array:
    """NaN is the largest, the zeros tie, and ties keep their order."""
    if not descending:
        return np.argsort(x, axis, stable=True)
    backwards: Array = np.argsort(np.flip(x, axis), axis, stable=True)
    return np.asarray(x.shape[axis] - 1 - np.flip(backwards, axis))


def _by_property(trial: Trial, broken: Callable[..., str | None], gives_values: bool = True) -> list[Allowed]:
    """`broken(read, *outputs)` names a property that fails. `read` gives values as the place may compare them."""
    wide = trial.call.arrays()[0][1].dtype

    def flushed(values: Array) -> Array:
        return np.where(np.abs(values.astype(wide)) < float_format(trial.dtype).tiny, 0, values.astype(wide))

    def holds(*outputs: Array) -> str | None:
        problem = broken(lambda values: values.astype(wide, copy=False), *outputs)
        flushes = "flushes_subnormals" in trial.traits and is_inexact(wide)
        return problem and (broken(flushed, *outputs) if flushes else problem)

    values = Allowed(any_shape=True, holds=holds)
    indices = replace(values, dtypes=exact_indices(trial).dtypes)
    return [values] * gives_values + [indices] * (len(trial.wants) - gives_values)


def _invented_zero(got: Array, x: Array, axis: int) -> str | None:
    """Where both zeros are present, either may stand for the other, as in a network of minima and maxima."""
    for sign, zero in enumerate(("+0", "-0")):
        found, present = (((each == 0) & (np.signbit(each) == sign)).any(axis) for each in (got, x))
        if np.any(found & ~present):
            return f"there is a {zero} among the results, and none among the elements that they come from"
    return None


def _wrong_shape(trial: Trial, *outputs: Array) -> str | None:
    shapes = [(list(got.shape), list(want.shape)) for got, want in zip(outputs, trial.wants, strict=True)]
    return next((f"an output has shape {got}, want {want}" for got, want in shapes if got != want), None)


def _misplaced(trial: Trial, got: Array, want: Array, axis: int, nans_at_either_end: bool) -> str | None:
    wrong = ~same(got, want)
    if wrong.any() and is_inexact(want.dtype):
        if "unordered_nans" in trial.traits:
            wrong &= ~np.isnan(trial.call.arguments["x"]).any(axis, keepdims=True)
        if nans_at_either_end:
            nans_last = np.take_along_axis(want, np.argsort(np.isnan(want), axis, stable=True), axis)
            wrong &= ~same(got, nans_last).all(axis, keepdims=True)
    if not wrong.any():
        return None
    at = first_of(wrong)
    return (
        f"{wrong.sum()} of {got.size} values are out of place; the first is at {list(at)}: {got[at]}, want {want[at]}"
    )


def _not_a_selection(indices: Array, length: int, axis: int) -> str | None:
    if (outside := (indices < 0) | (indices >= length)).any():
        return f"the index {indices[first_of(outside)]} is out of range for an axis of length {length}"
    return "an index is there twice" if (np.diff(np.sort(indices, axis), axis=axis) == 0).any() else None


def _unstable(values: Array, indices: Array, axis: int) -> str | None:
    """A place may tie -0 with +0 or put one first, and NaNs are not equal to each other."""
    values, indices = np.moveaxis(values, axis, -1), np.moveaxis(indices, axis, -1)
    before, after = values[..., :-1], values[..., 1:]
    swapped = (before == after) & (np.signbit(before) == np.signbit(after)) & (np.diff(indices) < 0)
    if not swapped.any():
        return None
    at = first_of(swapped)
    return f"not stable: index {indices[at]} comes before {indices[..., 1:][at]}, and both hold {values[at]}"


def sorted_values(trial: Trial, x: Array, *, axis: int, descending: bool, stable: bool) -> list[Allowed]:
    def broken(read: Read, out: Array) -> str | None:
        return (
            _wrong_shape(trial, out)
            or _misplaced(trial, read(out), read(trial.want), axis, descending)
            or _invented_zero(read(out), read(x), axis)
        )

    return _by_property(trial, broken)


def sorting_indices(trial: Trial, x: Array, *, axis: int, descending: bool, stable: bool) -> list[Allowed]:
    def broken(read: Read, out: Array) -> str | None:
        if problem := _wrong_shape(trial, out) or _not_a_selection(out, x.shape[axis], axis):
            return problem
        got, want = (np.take_along_axis(read(x), order, axis) for order in (out, trial.want))
        return _misplaced(trial, got, want, axis, descending) or (_unstable(got, out, axis) if stable else None)

    return _by_property(trial, broken, gives_values=False)


def top_elements(trial: Trial, x: Array, k: int, *, axis: int, largest: bool) -> list[Allowed]:
    def broken(read: Read, values: Array, indices: Array) -> str | None:
        if problem := _wrong_shape(trial, values, indices) or _not_a_selection(indices, x.shape[axis], axis):
            return problem
        picked, values = np.take_along_axis(read(x), indices, axis), read(values)
        if not same(picked, values).all():
            return f"the value at {list(first_of(~same(picked, values)))} is not the one that its index points to"
        if problem := _misplaced(trial, values, read(trial.want), axis, False) or _invented_zero(values, read(x), axis):
            return problem
        if "unordered_ties" in trial.traits:
            return None
        late = (indices != trial.wants[1]) & (picked != 0) & (picked == picked)
        if "unordered_nans" in trial.traits:
            late &= ~np.isnan(x).any(axis, keepdims=True)
        return f"the index at {list(first_of(late))} is not the lowest of its ties" if late.any() else None

    return _by_property(trial, broken)


def shared_among_ties(trial: Trial, x: Array, axis: int, descending: bool) -> Allowed:
    """Tied elements may share their cotangents in any way that keeps the total and stays within their range."""
    if not x.size:
        return Allowed()
    tiny = float_format(trial.dtype).tiny * ("flushes_subnormals" in trial.traits)
    lanes = np.moveaxis(np.arange(x.size).reshape(x.shape), axis, -1)
    ranked = np.take_along_axis(lanes, np.moveaxis(stable_order(x, axis, descending), axis, -1), -1)
    values, due = np.where(np.abs(x) < tiny, 0, x).ravel()[ranked], trial.want.ravel()[ranked.ravel()]
    opens = np.concatenate([np.ones((*values.shape[:-1], 1), bool), values[..., 1:] != values[..., :-1]], -1).ravel()
    group = np.empty(x.size, int)
    group[ranked.ravel()] = np.cumsum(opens) - 1

    def over_ties(combine: np.ufunc, terms: Array) -> Array:
        return np.asarray(combine.reduceat(terms, np.flatnonzero(opens))[group].reshape(x.shape))

    undefined = np.isnan(x).any(axis, keepdims=True) | ~np.isfinite(over_ties(np.add, due))
    low, high = over_ties(np.minimum, due), over_ties(np.maximum, due)
    members = over_ties(np.add, np.ones(x.size))
    error = (trial.roundoff + trial.growth(members)) * over_ties(np.add, np.abs(due)) + members * trial.underflow

    def holds(dx: Array) -> str | None:
        off = np.abs(over_ties(np.add, dx.astype(due.dtype).ravel()[ranked.ravel()] - due)) > error
        wrong = off & ~undefined
        return f"the gradients of the ties of x{list(first_of(wrong))} have the wrong total" if wrong.any() else None

    within = np.where(undefined, -np.inf, low), np.where(undefined, np.inf, high)
    return Allowed(slack=high - low, within=within, free=undefined, holds=holds)


def insertion_points(trial: Trial, x: Array, y: Array, *, side: Any, sorter: Array | None) -> Allowed:
    """A place may put -0 before +0."""
    allowed = exact_indices(trial)
    if not is_inexact(x.dtype):
        return allowed
    between_zeros = np.count_nonzero(np.signbit(x) & (x <= 0))
    also = np.where((y == 0) & (np.signbit(y) == (side == "right")), between_zeros, trial.want)
    free = (np.isnan(y) | np.isnan(x).any()) & ("unordered_nans" in trial.traits)
    return replace(allowed, also=[also], free=free)


def _not_the_set(
    x: Array, parts: tuple[str, ...], equal_nan: bool, read: Read, values: Array, *others: Array
) -> str | None:
    flat, values, got = read(x).ravel(), read(values), dict(zip(parts, others, strict=True))
    want, first, counts = np.unique(flat, return_index=True, return_counts=True, equal_nan=equal_nan)
    for name, output in ({"values": values} | got).items():
        if output.shape != (shape := x.shape if name == "inverse" else want.shape):
            return f"{name} has shape {list(output.shape)}, want {list(shape)}"
    order = np.argsort(values, stable=True)
    if (wrong := ~same(values[order], want)).any():
        return f"in order, unique value {first_of(wrong)[0]} is {values[order][wrong][0]}, want {want[wrong][0]}"
    if "counts" in got and (wrong := got["counts"][order] != counts).any():
        return f"the count of {want[wrong][0]} is {got['counts'][order][wrong][0]}, want {counts[wrong][0]}"
    if "indices" in got:
        nans, indices = want != want, got["indices"][order]
        indices[nans], first[nans] = np.sort(indices[nans]), np.sort(first[nans])
        if (wrong := indices != first).any():
            return f"the index of {want[wrong][0]} is {indices[wrong][0]}, but it first occurs at {first[wrong][0]}"
    if "inverse" in got:
        inverse = got["inverse"].ravel()
        if ((inverse < 0) | (inverse >= values.size)).any() or not same(values[inverse], flat).all():
            return "values[inverse] is not x"
    return _invented_zero(values, flat, 0)


def unique_elements(*parts: str) -> Callable[[Trial, Array], list[Allowed]]:
    """In any order, with either zero standing for both. `parts` names the outputs that follow the values."""
    return lambda trial, x: _by_property(trial, partial(_not_the_set, x, parts, "nans_are_one_value" in trial.traits))
