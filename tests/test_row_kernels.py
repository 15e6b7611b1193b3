"""What our reducing kernels promise beyond the suites, which leave an overflowing intermediate unspecified."""

import numpy as np
import pytest

from opconform.device_kernels.cpu import GRADIENTS, KERNELS
from opconform.device_kernels.ops import attention

WHOLE = {"axis": None, "keepdims": False}
SCALES = [(np.float32, 2.0**125), (np.float32, 2.0**-140), (np.float64, 2.0**1021), (np.float64, 2.0**-1060)]


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_a_representable_statistic_survives_at_either_end_of_the_range(dtype, scale):
    def at_scale(name, values, **attrs):
        return float(KERNELS[name]((np.array(values) * scale).astype(dtype), **attrs, **WHOLE)) / scale

    assert at_scale("mean", [7, 5, 7, 5]) == 6
    assert at_scale("std", [7, 3, 7, 3], correction=0) == 2
    assert at_scale("vector_norm", [3, 4], ord=2) == 5
    assert at_scale("vector_norm", [3, 4, 5], ord=3) == pytest.approx(6, rel=1e-6)


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_layer_norm_does_not_depend_on_the_scale(dtype, scale):
    x = (np.array([7, 3, 7, 3]) * scale).astype(dtype)
    np.testing.assert_allclose(KERNELS["layer_norm"](x, None, None, axis=-1, epsilon=0), [1, -1, 1, -1], rtol=1e-6)


@pytest.mark.parametrize("value", [0.1, 1e9 + 64, 3e38])
def test_equal_values_have_no_spread(value):
    x = np.full(1001, value, np.float32)
    assert KERNELS["var"](x, correction=0, **WHOLE) == 0
    assert not KERNELS["layer_norm"](x, None, None, axis=-1, epsilon=1e-5).any()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("factors", [[2.0**100, 2.0**-100], [2.0**-149, 2.0**127, 2.0**22, 1]])
def test_a_product_survives_partial_products_that_leave_the_range(factors, axis):
    rows = np.float32([[*factors * 500, 3], [*sorted(factors * 500), -5]])
    x = np.ascontiguousarray(rows if axis else rows.T)
    np.testing.assert_array_equal(KERNELS["prod"](x, axis=axis, dtype=None, keepdims=False), [3, -5])


@pytest.mark.parametrize(
    ("x", "want"),
    [
        ([2, 0, 3], [0, 6, 0]),
        ([0, 0, 3], [0, 0, 0]),
        ([2, np.inf, -3], [-np.inf, -6, np.inf]),
        ([2, np.nan, 3], [np.nan, 6, np.nan]),
        ([2.0**100, 2.0**100], [2.0**100, 2.0**100]),
        ([2.0**-100, 2.0**-100], [2.0**-100, 2.0**-100]),
    ],
)
def test_the_gradient_of_prod_is_the_product_of_the_others(x, want):
    found = GRADIENTS["prod"](np.ones((), np.float32), np.float32(x), dtype=None, **WHOLE)
    np.testing.assert_array_equal(found, np.float32(want))


def test_an_unsigned_label_that_wraps_to_the_ignored_one_is_out_of_range():
    labels = np.uint64([2**64 - 100])
    with pytest.raises(IndexError, match=str(labels[0])):
        KERNELS["softmax_cross_entropy"](np.zeros((1, 3), np.float32), labels, axis=-1, ignore_index=-100)


@pytest.mark.parametrize("heads_at_once", [1, 2, 6])
@pytest.mark.parametrize("mask_shape", [(4, 5), (3, 1, 1, 5), (3, 4, 5)])
def test_attention_in_blocks_of_heads_is_attention(monkeypatch, heads_at_once, mask_shape):
    rng = np.random.default_rng(0)
    g, *operands = (rng.standard_normal(shape) for shape in [(3, 3, 4, 2)] * 2 + [(3, 3, 5, 2)] * 2 + [mask_shape])

    def results():
        attrs = {"causal": True, "scale": None}
        return KERNELS["attention"](*operands, **attrs), *GRADIENTS["attention"](g, *operands, **attrs)

    whole = results()
    monkeypatch.setattr(attention, "_MOST_SCORES", 20 * heads_at_once)
    for found, want in zip(results(), whole, strict=True):
        np.testing.assert_allclose(found, want, rtol=1e-12, atol=1e-14)
