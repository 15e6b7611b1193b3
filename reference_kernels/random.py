"""Random ops. Each place has its own generator, so a result is judged by its range, distribution and seeding."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.call import Call
from opconform.harness.compare import same_values, ulp
from opconform.harness.dtypes import FLOAT, HALF, Array, DType, float32, float64, float_format, narrow
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import Spec
from opconform.reference_kernels.moves import Ints, counts, first_of
from opconform.reference_kernels.statistics import FALSE_ALARM_RATE, dependent_lag, is_implausible

Run: TypeAlias = Callable[[Call], tuple[Array, ...]]

_UNIFORM_QUANTILES = (0.001, 0.01, *(sixteenths / 16 for sixteenths in range(1, 16)), 0.99, 0.999)
_NORMAL_SCORES = (-6, *(halves / 2 for halves in range(-8, 9)), 6)
_MAX_SCORE = 11  # a normal value lies further out with a probability of 4e-28
_NARROWER = {float64: (float32,), float32: HALF}


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(seed % 2**64)


def _ill_distributed(out: Array, cdf: Callable[[float], float], points: Iterable[float], scale: float) -> str | None:
    """A value may be a few roundings of `scale` off, and may come from a uniform draw with only the dtype's digits."""
    values, roundoff = out.ravel().astype(float64), float_format(out.dtype).roundoff

    def chances(point: float) -> tuple[float, float]:
        error = 4 * roundoff * scale + 2 * float(ulp(np.array(point), out.dtype))
        return cdf(point - error) - 2 * roundoff, cdf(point + error) + 2 * roundoff

    for point in (points := list(points)):
        if is_implausible(count := int(np.count_nonzero(values <= point)), values.size, *chances(point)):
            return f"{count} of {values.size} values are at most {point:.6g}, want about {cdf(point) * values.size:.0f}"
    median = points[len(points) // 2]
    least, most = chances(median)
    if lag := dependent_lag(values <= median, least, most):
        return f"values that are {lag} apart are not independent"
    for dtype in _NARROWER.get(out.dtype, ()) if values.size >= 100 and most - least < 0.5 else ():
        if (narrow(values, dtype) == values).all():
            return f"every value has only the digits of {dtype}"
    return None


def _ill_seeded(call: Call, out: Array, run: Run, marked: Array) -> str | None:
    """One seed repeats, and another differs. Each arrangement of the `marked` elements is as likely as any other."""
    seed, count = call.arguments["seed"], np.count_nonzero(marked)
    if not same_values(out, run(call)[0]):
        return f"seed={seed} gave different results twice"
    log_arrangements = math.lgamma(marked.size + 1) - math.lgamma(count + 1) - math.lgamma(marked.size - count + 1)
    if log_arrangements < -math.log(FALSE_ALARM_RATE):
        return None  # two seeds could well agree
    (other,) = run(Call(call.op, call.arguments | {"seed": seed + 1}))
    return f"seed={seed} and seed={seed + 1} gave the same result" if same_values(out, other) else None


def _is_seeded(call: Call, outputs: tuple[Array, ...], run: Run) -> str | None:
    values = outputs[0].astype(float64)
    return _ill_seeded(call, outputs[0], run, values > np.sum(values / max(values.size, 1)))


def _uniform_spec(shape: Ints, *, low: float, high: float, seed: int, dtype: DType | None) -> Spec:
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"low={low} must be less than high={high}, and both finite")
    return Spec(counts(shape, "shape"), dtype or float32)


def _uniform_rule(trial: Trial, shape: Ints, *, low: float, high: float, **attrs: Any) -> Allowed:
    least, end = narrow(np.array([low, high]), trial.dtype).astype(float64)

    def holds(out: Array) -> str | None:
        values = out.astype(float64)
        if (outside := ~((values >= min(low, least)) & ((values < max(high, end)) | (values == least)))).any():
            return f"out{list(first_of(outside))} is {values[first_of(outside)]}, which is not in [{low}, {high})"
        points = [low * (1 - share) + high * share for share in _UNIFORM_QUANTILES]
        scale = max(abs(low), abs(high))
        return _ill_distributed(out, lambda point: (point / 2 - low / 2) / (high / 2 - low / 2), points, scale)

    return Allowed(free=True, holds=holds)


@op(FLOAT, _uniform_rule, infer=_uniform_spec, across_calls=_is_seeded)
def uniform(shape: Ints, *, low: float = 0.0, high: float = 1.0, seed: int = 0, dtype: DType | None = None) -> Any:
    """In [low, high)."""
    share, (least, end) = _generator(seed).random(shape), narrow(np.array([low, high]), dtype or float32)
    values = narrow(np.asarray(low * (1 - share) + high * share), dtype or float32)
    return np.where((values >= least) & (values < end), values, least).astype(float64)


def _normal_spec(shape: Ints, *, mean: float, std: float, seed: int, dtype: DType | None) -> Spec:
    if not (0 <= std < math.inf and math.isfinite(mean)):
        raise ValueError(f"std={std} must not be negative, and it and mean={mean} must be finite")
    return Spec(counts(shape, "shape"), dtype or float32)


def _normal_rule(trial: Trial, shape: Ints, *, mean: float, std: float, **attrs: Any) -> Allowed:
    def holds(out: Array) -> str | None:
        points = [mean + score * std for score in _NORMAL_SCORES]
        return _ill_distributed(out, lambda x: math.erfc((mean - x) / std / math.sqrt(2)) / 2, points, abs(mean))

    reach = _MAX_SCORE * std
    return Allowed(
        slack=2 * reach, any_zero_sign=True, within=(mean - reach, mean + reach), holds=holds if std else None
    )


@op(FLOAT, _normal_rule, infer=_normal_spec, across_calls=_is_seeded)
def normal(shape: Ints, *, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DType | None = None) -> Any:
    return mean + std * _generator(seed).standard_normal(shape)


def _dropout_spec(x: Spec, *, p: float, training: bool, seed: int) -> Spec:
    if not 0 <= p <= 1:
        raise ValueError(f"p={p} must be in [0, 1]")
    return x


def _telling(x: Array) -> Array:
    """The elements whose result shows whether they were kept."""
    size = np.abs(x.astype(float64))
    return np.asarray((size >= float_format(x.dtype).tiny) & (size < np.inf))


def _dropout_rule(trial: Trial, x: Array, *_: Array, p: float, training: bool, seed: int) -> Allowed:
    """For the gradient too, whose first argument is the cotangent. A mask may be applied by multiplying."""
    if not training or not p:
        return Allowed()
    if p == 1:
        return Allowed(also=[0 * x], any_zero_sign=True)

    def holds(out: Array) -> str | None:
        dropped = out.ravel()[_telling(narrow(x, out.dtype)).ravel()] == 0
        chances = p - 2 * trial.roundoff, p + 2 * trial.roundoff
        if is_implausible(int(dropped.sum()), dropped.size, *chances):
            return f"{dropped.sum()} of {dropped.size} elements were dropped, want about {p * dropped.size:.0f}"
        lag = dependent_lag(dropped, *chances)
        return f"elements that are {lag} apart are not dropped independently" if lag else None

    # Rounding p moves 1 - p by p / (1 - p) roundoffs; then come the difference, its reciprocal and the product.
    ulps = p / (1 - p) + 1 + 2 * trial.budget("reciprocal") + 0.5
    return Allowed(ulps=ulps, also=[x / (1 - p), np.zeros_like(x), 0 * x], any_zero_sign=True, holds=holds)


def _dropout_gradient(g: Array, x: Array, **attrs: Any) -> Any:
    return dropout(g, **attrs)


def _keeps_its_mask(call: Call, outputs: tuple[Array, ...], run: Run) -> str | None:
    if call.cotangents is None:
        return _ill_seeded(call, outputs[0], run, outputs[0][_telling(call.arguments["x"])] == 0)
    (forward,), (dx,) = run(Call(call.op, call.arguments)), outputs
    differs = ((forward == 0) != (dx == 0)) & _telling(call.arguments["x"]) & _telling(call.cotangents[0])
    return f"dx{list(first_of(differs))} follows another mask than the output does" if differs.any() else None


@op(
    FLOAT,
    _dropout_rule,
    infer=_dropout_spec,
    gradient=Gradient(_dropout_gradient, _dropout_rule),
    across_calls=_keeps_its_mask,
    may_alias=True,
)
def dropout(x: Array, *, p: float = 0.5, training: bool = True, seed: int = 0) -> Any:
    """In training, each element is 0 with probability `p`, and otherwise x / (1 - p)."""
    return np.where(_generator(seed).random(x.shape) < p, 0, x / (1 - x.dtype.type(p))) if training else x
