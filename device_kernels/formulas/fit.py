"""Writes coefficients.py: `python -m opconform.device_kernels.formulas.fit`. Needs mpmath."""

from collections.abc import Callable
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

mp: Any = import_module("mpmath").mp


class Fit(NamedTuple):
    """A polynomial for `function`. An error of 1 in it is a relative error of at most `weight` in the final result."""

    name: str
    meaning: str
    function: Callable[[Any], Any]
    interval: tuple[float, float]
    weight: float
    double_interval: tuple[float, float] | None = None


def _odd(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def _scaled_erfc(t: Any) -> Any:
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (x + 3)


def _erfinv_excess(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x - 1


_QUARTER_TURN = (0, 0.63)
_FITS = (
    Fit("EXP", "e^r = 1 + r + r^2 P(r)", lambda r: (mp.expm1(r) - r) / r**2, (-0.3467, 0.3468), 0.4),
    Fit("LOG", "2 atanh(s) = 2s + s^3 P(s^2)", lambda z: 2 * _odd(mp.atanh)(z), (0, 0.0295), 0.015),
    Fit(
        "LOG_FINE",
        "2 atanh(s) = 2s + 2s^3 / 3 + s^5 P(s^2)",
        lambda z: (2 * _odd(mp.atanh)(z) - mp.mpf(2) / 3) / z,
        (0, 0.0295),
        0.3,
    ),
    Fit("SIN", "sin r = r + r^3 P(r^2)", _odd(mp.sin), _QUARTER_TURN, 0.7),
    Fit("COS", "cos r = 1 + r^2 P(r^2)", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, _QUARTER_TURN, 0.9),
    Fit("ASIN", "asin s = s + s^3 P(s^2)", _odd(mp.asin), (0, 0.25), 0.5),
    Fit("ATAN", "atan t = t + t^3 P(t^2)", _odd(mp.atan), (0, 1), 1.3),
    Fit("ERF", "erf x = x + x P(x^2)", lambda z: z * _odd(mp.erf)(z), (0, 1), 1.2),
    Fit("ERFC", "erfc x = e^(-x^2) P((x - 3) / (x + 3)) / (x + 3)", _scaled_erfc, (-1, 0.55), 1, (-1, 0.81)),
    Fit(
        "ERFINV",
        "erfinv x = x + x P(w - 2), where w = -log(1 - x^2) is below 6.25",
        lambda u: _erfinv_excess(u + 2),
        (-2, 4.25),
        2,
    ),
    Fit(
        "ERFINV_TAIL",
        "erfinv x = x + x P(sqrt(w) - 4)",
        lambda u: _erfinv_excess((u + 4) ** 2),
        (-1.5, 0),
        0.4,
        (-1.5, 2.01),
    ),
)


def _coefficients(fit: Fit, dtype: type[np.floating[Any]]) -> tuple[float, ...]:
    """The shortest Chebyshev interpolant that costs at most half a roundoff, lowest degree first."""
    interval = fit.double_interval if dtype is np.float64 and fit.double_interval else fit.interval
    for terms in count(2):
        polynomial, error = mp.chebyfit(lambda x: fit.function(x + mp.mpf(10) ** -25), interval, terms, error=True)
        if error * fit.weight < float(np.finfo(dtype).eps) / 4:
            break
    return tuple(float(str(dtype(float(coefficient)))) for coefficient in reversed(polynomial))


def main() -> None:
    mp.dps = 80
    lines = [
        '"""Polynomials, lowest degree first, for float32 and for float64. Written by fit.py."""',
        "",
        "# fmt: off",
    ]
    for fit in _FITS:
        lines += [f"# {fit.meaning}", f"{fit.name} = ("]
        for dtype in (np.float32, np.float64):
            values = [f"{value!r}," for value in _coefficients(fit, dtype)]
            rows = (" ".join(values[start : start + 4]) for start in range(0, len(values), 4))
            lines.append("    (" + "\n     ".join(rows).removesuffix(",") + "),")
        lines.append(")")
    mp.prec = 1400
    digits = [int(mp.floor(2 / mp.pi * 2 ** (32 * word))) % 2**32 for word in range(1, 39)]
    rows = (" ".join(f"0x{word:08X}," for word in digits[start : start + 8]) for start in range(0, len(digits), 8))
    lines += ["# The bits of 2 / pi", "TWO_OVER_PI = (", *(f"    {row}" for row in rows), ")", ""]
    Path(__file__).with_name("coefficients.py").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
