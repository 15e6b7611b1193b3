"""The ops that NumPy, CuPy and jax.numpy spell alike."""

from opconform.device_kernels.frameworks.table import alike

_EXPRESSIONS = {
    **alike(
        "xp.{}(x)",
        """isfinite isinf isnan signbit logical_not bitwise_invert=invert square reciprocal negative positive abs sign
        conj real imag ceil floor round trunc sqrt exp exp2 expm1 log log1p log2 log10 sin cos tan asin=arcsin
        acos=arccos atan=arctan sinh cosh tanh asinh=arcsinh acosh=arccosh atanh=arctanh matrix_transpose nonzero
        unique_values unique_counts unique_inverse unique_all""",
    ),
    **alike(
        "xp.{}(x, y)",
        """equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and
        bitwise_or bitwise_xor bitwise_left_shift=left_shift bitwise_right_shift=right_shift add subtract multiply
        divide floor_divide remainder fmod pow=power copysign nextafter maximum minimum logaddexp hypot atan2=arctan2
        matmul""",
    ),
    "isclose": "xp.isclose(x, y, rtol, atol, equal_nan)",
    "where": "xp.where(condition, x, y)",
    "clip": "xp.clip(x, min, max)",
    "astype": "x.astype(dtype)",
    **alike("x.{}(axis, keepdims=keepdims)", "mean max min argmax argmin all any"),
    **alike("x.{}(axis, dtype, keepdims=keepdims)", "sum prod"),
    **alike("x.{}(axis, ddof=correction, keepdims=keepdims)", "var std"),
    "count_nonzero": "xp.count_nonzero(x, axis, keepdims=keepdims)",
    "vector_norm": "xp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)",
    **alike("xp.{}(x, axis=axis, dtype=dtype, include_initial=include_initial)", "cumulative_sum cumulative_prod"),
    "diff": "xp.diff(x, n, axis, **given(prepend=prepend, append=append))",
    "vecdot": "xp.vecdot(x, y, axis=axis)",
    "tensordot": "xp.tensordot(x, y, axes)",
    **alike("xp.{}(x, shape)", "reshape broadcast_to"),
    "permute_dims": "xp.transpose(x, axes)",
    "moveaxis": "xp.moveaxis(x, source, destination)",
    **alike("xp.{}(x, axis=axis)", "expand_dims squeeze flip unstack"),
    **alike("xp.{}(arrays, axis)", "concat=concatenate stack"),
    "split": "xp.split(x, cuts(sections, x.shape[axis]), axis)",
    "slice": "x[slices(x.ndim, axes, starts, ends, steps)]",
    "roll": "xp.roll(x, shift, axis)",
    "repeat": "xp.repeat(x, repeats, axis)",
    "tile": "xp.tile(x, repetitions)",
    "pad": "require(len(widths) == x.ndim > 0, 'widths by axis') and "
    "xp.pad(x, widths, mode, **given(constant_values=value if mode == 'constant' else None))",
    **alike("require(x.ndim > 1, 'a check of the rank') and xp.{}(x, k)", "tril triu"),
    "take": "require(axis is not None or x.ndim == 1, 'axis=None') and xp.take(x, indices, axis)",
    "take_along_axis": "xp.take_along_axis(x, indices, axis)",
    "gather_nd": "x[tuple(xp.moveaxis(indices, -1, 0))] if indices.shape[-1] else refuse('an index of no axes')",
    "masked_select": "require(mask.ndim == x.ndim, 'a check of the rank') and x[mask]",
    **alike("refuse('descending') if descending else xp.{}(x, axis, stable=stable)", "sort argsort"),
    "searchsorted": "xp.searchsorted(x, y, side, sorter)",
    "isin": "xp.isin(x, y, invert=invert)",
    "full": "xp.full(shape, fill_value, dtype)",
    "full_like": "xp.full_like(x, fill_value, dtype)",
    **alike("xp.{}(shape, dtype)", "zeros ones"),
    **alike("xp.{}(x, dtype)", "zeros_like ones_like"),
    "arange": "xp.arange(*((0, start) if stop is None else (start, stop)), step, dtype=dtype)",
    "linspace": "xp.linspace(start, stop, num, endpoint, dtype=dtype)",
    "eye": "xp.eye(n_rows, n_cols, k, dtype)",
    "meshgrid": "xp.meshgrid(*arrays, indexing=indexing)",
}


def numpy_like(namespace: str) -> dict[str, str]:
    """They use `cuts`, `given`, `refuse`, `require` and `slices`, which the adapter imports."""
    return {name: expression.replace("xp.", f"{namespace}.") for name, expression in _EXPRESSIONS.items()}
