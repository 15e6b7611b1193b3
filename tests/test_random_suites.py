"""Other generators pass the random suites, and faulty ones fail."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from examining import first_failure, reference, with_result

from opconform.harness.dtypes import bfloat16, float_format
from opconform.reference_kernels.statistics import FALSE_ALARM_RATE, is_implausible


def draws(seed, shape):
    return np.asarray(np.random.RandomState(seed).random_sample(shape))


def uniform(shape, *, low, high, seed, dtype, source=draws):
    """From only as many random bits as the dtype has digits, as some generators do."""
    levels = 2.0 ** (float_format(dtype).digits - 1)
    out = np.asarray(low + (high - low) * (np.floor(source(seed, shape) * levels) / levels)).astype(dtype)
    return np.where(out < high, out, dtype.type(low))


def normal(shape, *, mean, std, seed, dtype, source=draws):
    radius, angle = np.sqrt(-2 * np.log1p(-source(seed, shape))), 2 * np.pi * source(seed + 2**20, shape)
    return np.asarray(mean + std * radius * np.cos(angle)).astype(dtype)


def dropout(x, *, p, training, seed, source=draws):
    return np.asarray(x * (source(seed, x.shape) >= p) * x.dtype.type(1 / (1 - p) if p < 1 else 0)) if training else x


SAMPLERS = {"uniform": uniform, "normal": normal, "dropout": dropout}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_another_generator_passes(name, dtype):
    for offset in range(2):
        kernel = partial(SAMPLERS[name], source=lambda seed, shape, offset=offset: draws(seed + offset, shape))
        assert first_failure(name, dtype, kernel) is None


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda seed, shape: draws(seed >> 31, shape), "the same result"),
        (lambda seed, shape: draws(None, shape), "twice"),
        (lambda seed, shape: np.resize(draws(seed, 32771), shape), "independent"),
        (lambda seed, shape: draws(seed, shape) ** 1.15, "want about"),
    ],
)
def test_a_faulty_generator_fails(name, source, message):
    assert message in first_failure(name, "float32", partial(SAMPLERS[name], source=source))


def test_a_sample_has_the_range_and_the_digits_of_its_dtype():
    def rounded_up(shape, *, low, high, seed, dtype):
        return np.asarray(low + (high - low) * draws(seed, shape)).astype(dtype)

    assert "is not in" in first_failure("uniform", bfloat16, rounded_up)
    assert "digits" in first_failure(
        "normal", "float64", with_result(lambda x: np.float32(x).astype(x.dtype), "normal")
    )


def test_the_gradient_of_dropout_follows_the_places_own_mask():
    assert first_failure("dropout", "float32", dropout, lambda g, x, **attrs: dropout(g, **attrs)) is None
    assert "another mask" in first_failure("dropout", "float32", dropout, reference("dropout", gradient=True))


@pytest.mark.parametrize(("trials", "chance"), [(60, Fraction(1, 2)), (400, Fraction(1, 10)), (900, Fraction(1, 100))])
def test_the_false_alarm_rate_is_as_stated(trials, chance):
    rejected = [count for count in range(trials + 1) if is_implausible(count, trials, float(chance), float(chance))]
    rate = sum(math.comb(trials, k) * chance**k * (1 - chance) ** (trials - k) for k in rejected)
    assert 0 < rate < FALSE_ALARM_RATE
