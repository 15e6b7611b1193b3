"""The anatomy of a float: its class, its exponent, and arithmetic that loses nothing."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf

from opconform.device_kernels.formulas.trace import Complex, Operand, Value, const, fma, where
from opconform.harness.dtypes import DType, bool_, float32, float_format

# Constants to 50 digits, which `split` cuts into floats.
LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")
LN10 = Fraction("2.3025850929940456840179914546843642076011014886288")
PI = Fraction("3.1415926535897932384626433832795028841971693993751")


def mantissa_bits(x: Value) -> int:
    return float_format(x.dtype).digits - 1


def bias(x: Value) -> int:
    return 127 if x.dtype == float32 else 1023


def split(constant: Fraction, dtype: DType, parts: int = 2) -> list[float]:
    """Floats of decreasing size that add up to the constant."""
    pieces: list[float] = []
    for _ in range(parts):
        pieces.append(const(float(constant - sum(map(Fraction, pieces))), dtype).payload)
    return pieces


def isnan(x: Value | Complex) -> Value:
    return isnan(x.real) | isnan(x.imag) if isinstance(x, Complex) else x != x


def isinf(x: Value | Complex) -> Value:
    if isinstance(x, Complex):
        return isinf(x.real) | isinf(x.imag)
    return abs(x) == inf if x.dtype.kind == "f" else const(False, bool_)


def isfinite(x: Value | Complex) -> Value:
    if isinstance(x, Complex):
        return isfinite(x.real) & isfinite(x.imag)
    return abs(x) < inf if x.dtype.kind == "f" else const(True, bool_)


def signbit(x: Value) -> Value:
    """Read as stored, since a GPU's widening of float16 drops the sign of a NaN."""
    return x.stored.bits < 0


def at_least(x: Value, low: Operand) -> Value:
    """A NaN in x passes through, here and in the next two."""
    return where(x < low, low, x)


def at_most(x: Value, high: Operand) -> Value:
    return where(x > high, high, x)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return at_most(at_least(x, low), high)


def ordered(x: Value, y: Value) -> tuple[Value, Value]:
    """The smaller and the larger. A NaN ends up in one of them."""
    return where(x < y, x, y), where(x < y, y, x)


def polynomial(x: Value, tables: Sequence[Sequence[float]]) -> Value:
    """Horner's rule. A long polynomial runs its even and odd terms side by side, which halves the latency."""

    def horner(x: Value, coefficients: Sequence[float]) -> Value:
        total = const(coefficients[-1], x.dtype)
        for coefficient in reversed(coefficients[:-1]):
            total = fma(total, x, coefficient)
        return total

    table = tables[x.dtype != float32]
    if len(table) <= 8:
        return horner(x, table)
    square = x * x
    rest = fma(horner(square, table[3::2]), x, horner(square, table[2::2]))
    return fma(fma(rest, x, table[1]), x, table[0])


def nearest_integer(x: Value, factor: float) -> tuple[Value, Value]:
    """rint(x * factor), as a float and as an integer, if it is well inside the mantissa's range."""
    shifter = const(1.5 * 2 ** mantissa_bits(x), x.dtype)
    shifted = fma(x, factor, shifter)
    return shifted - shifter, shifted.bits - shifter.bits


def power_of_two(n: Value, like: Value) -> Value:
    """2^n, for n in the normal range."""
    return ((n + bias(like)) << mantissa_bits(like)).view(like.dtype)


def scaled(x: Value, n: Value) -> Value:
    """x 2^n, for n within twice the normal range."""
    return Value("scale", x.dtype, (x, n))


def scaled_in_halves(x: Value, n: Value) -> Value:
    half = n >> 1
    return x * power_of_two(half, x) * power_of_two(n - half, x)


def ldexp(x: Value, n: Value) -> Value:
    """x 2^n, for any n."""
    reach = 2 * (bias(x) - 1)
    most = clamp(n, -reach, reach)
    return scaled(x * power_of_two(clamp(n - most, 1 - bias(x), bias(x)), x), most)


def normalized(x: Value) -> tuple[Value, Value]:
    """A value that is not subnormal, and the n for which x is that value times 2^n."""
    small, shift = abs(x) < float_format(x.dtype).tiny, mantissa_bits(x) + 1
    return where(small, x * 2.0**shift, x), where(small, const(-shift, x.bits.dtype), 0)


def exponent(x: Value) -> Value:
    """floor(log2 |x|), for finite x other than 0."""
    normal, shift = normalized(x)
    return (abs(normal).bits >> mantissa_bits(x)) - bias(x) + shift


def rough_exponent(x: Value) -> Value:
    """The exponent of a magnitude, held to where both 2^n and 2^-n are normal."""
    return clamp((x.bits >> mantissa_bits(x)) - bias(x), 1 - bias(x), bias(x) - 1)


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum and its error. `large` is 0 or has the larger exponent."""
    total = large + small
    return total, (large - total) + small


def exact_product(x: Value, y: Operand) -> tuple[Value, Value]:
    product = x * y
    return product, fma(x, y, -product)
