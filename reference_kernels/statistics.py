"""Tests of a sample. Each comparison rejects a right one with a probability below FALSE_ALARM_RATE, for any size."""

import math

import numpy as np

from opconform.harness.dtypes import Array

FALSE_ALARM_RATE = 1e-16
_SURPRISE = math.log(2 / FALSE_ALARM_RATE)


def is_implausible(count: int, trials: int, least: float, most: float) -> bool:
    """Whether so many successes are too few or too many for any probability in [least, most], by Chernoff's bound."""
    share = count / max(trials, 1)
    nearest = min(max(share, least, 0), most, 1)
    pairs = [(seen, due) for seen, due in ((share, nearest), (1 - share, 1 - nearest)) if seen]
    return trials * sum(seen * math.log(seen / due) if due > 0 else math.inf for seen, due in pairs) > _SURPRISE


def dependent_lag(events: Array, least: float, most: float) -> int | None:
    """A distance at which events of a probability in [least, most] coincide too often or too seldom.

    The pairs at one distance fall into two sets of independent terms, so Hoeffding's bound holds with half the count.
    """
    size = events.size
    spectrum = np.fft.rfft(events, length := 1 << (2 * size).bit_length())
    together, pairs = np.fft.irfft(np.abs(spectrum) ** 2, length)[1:size], np.arange(size - 1, 0, -1)
    leeway = np.sqrt(pairs * (_SURPRISE + math.log(max(size, 1))))
    odd = (together < pairs * max(least, 0) ** 2 - leeway) | (together > pairs * most**2 + leeway)
    return int(odd.argmax()) + 1 if odd.any() else None
