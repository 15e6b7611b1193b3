"""The error function and its kin."""

from math import inf
from math import sqrt as root

from opconform.device_kernels.formulas.coefficients import ERF, ERFC, ERFINV, ERFINV_TAIL
from opconform.device_kernels.formulas.exponential import Exponential, exp_limit, exponential, log
from opconform.device_kernels.formulas.floats import at_most, exact_product, polynomial, scaled
from opconform.device_kernels.formulas.trace import Value, copysign, fma, rarely, sqrt, where


def _bell(x: Value, rate: float) -> tuple[Value, Exponential]:
    """|x|, held to where it matters, and e^(-rate x^2). `rate` is a power of two."""
    size = at_most(abs(x), root(exp_limit(x) / rate))
    return size, exponential(*exact_product(size, -rate * size))


def bell(x: Value, rate: float = 1) -> Value:
    return _bell(x, rate)[1].value()


def upper_tail(x: Value, rate: float = 1, factor: float = 1) -> Value:
    """`factor` erfc(sqrt(rate) |x|). The constants take up the factor and the root."""
    size, decay = _bell(x, rate)
    inverse = 1 / (size + 3 / root(rate))
    tables = [[each * (factor / root(rate)) for each in table] for table in ERFC]
    ratio = polynomial(fma(size + size, inverse, -1), tables) * inverse
    return scaled(fma(decay.head + decay.rest, ratio, ratio), decay.n)


def _central(x: Value) -> Value:
    return fma(x, polynomial(x * x, ERF), x)


def erf(x: Value) -> Value:
    return where(abs(x) < 1, _central(x), copysign(1 - upper_tail(x), x))


def erfc(x: Value) -> Value:
    tail = upper_tail(x)
    return where(abs(x) < 0.75, 1 - _central(x), where(x < 0, 2 - tail, tail))


def normal_cdf(x: Value) -> Value:
    tail = upper_tail(x, 0.5, 0.5)
    return where(x < 0, tail, 1 - tail)


def erfinv(x: Value) -> Value:
    w = -log(fma(-x, x, 1))
    far = where(w == inf, w, polynomial(sqrt(w) - 4, ERFINV_TAIL))
    return where(x == 0, x, fma(x, rarely(w > 6.25, far, polynomial(w - 2, ERFINV)), x))
