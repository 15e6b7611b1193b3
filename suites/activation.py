"""Activation functions."""

from functools import partial
from typing import Any

from opconform import elementwise_cases, generate_tests

ATTRS: dict[str, list[dict[str, Any]]] = {
    "leaky_relu": [{}, {"negative_slope": 0.3}, {"negative_slope": 2.5}, {"negative_slope": -0.7}],
    "elu": [{}, {"alpha": 0.3}, {"alpha": 2.5}],
    "gelu": [{}, {"approximate": True}],
    "softplus": [{}, {"beta": 2.3}, {"beta": 0.3, "threshold": 40.0}],
    "hard_sigmoid": [{}, {"slope": 0.2}, {"slope": 0.7, "offset": 0.3}],
}

generate_tests(globals(), "relu relu6 silu sigmoid log_sigmoid hard_swish", elementwise_cases)
for name, attrs in ATTRS.items():
    generate_tests(globals(), name, partial(elementwise_cases, attrs=attrs))
