"""A call's exact arguments as Python source, and the source with which a place runs it."""

import base64
import math
import textwrap
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import Array, bfloat16, float32
from opconform.harness.memory import split_view

_MAX_LISTED = 256  # values; more are packed
_MAX_PERIOD = 2048
_WIDTH = 116

# What the source of an array may use, by the words that show it does.
DEFINITIONS = {
    "ml_dtypes.": "import ml_dtypes",
    "unpacked(": """import base64, zlib

def unpacked(dtype, text):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).copy()""",
    "planted(": """def planted(array, places, values):
    array[places] = values
    return array""",
    "strided(": """def strided(values, size, offset, strides):
    step = values.itemsize
    buffer = np.full(size * step, 255, "uint8").view(values.dtype).copy()
    view = np.ndarray(values.shape, values.dtype, buffer, offset * step, [each * step for each in strides])
    view[...] = values
    return view""",
}


class Source(NamedTuple):
    """How a script runs a call on a place. Between `definitions` and `moves` come the arguments, as NumPy arrays."""

    definitions: str
    moves: str
    run: str  # sets `out` to a list of the outputs, and `got` to the same as NumPy arrays
    numpy_dtypes: bool = False  # else a dtype attribute is its name, and float32 stands in for bfloat16


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, complex | np.complexfloating):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return "-" * bool(np.signbit(value)) + ("np.nan" if math.isnan(value) else "np.inf")
    if isinstance(value, np.floating):  # the fewest digits, unless they would round twice on their way back
        return str(value) if type(value)(float(str(value))) == value else repr(float(value))
    return str(value) if isinstance(value, np.generic) else repr(value)


def assignments(call: Call, numpy_dtypes: bool) -> str:
    def spelt(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(spelt, value))}]"
        if isinstance(value, np.dtype):
            return _dtype_source(value) if numpy_dtypes else repr(str(value))
        return array_source(value, numpy_dtypes) if isinstance(value, np.ndarray) else literal(value)

    return "\n".join(f"{name} = {spelt(value)}" for name, value in _named(call).items())


def moves(call: Call, moved: Callable[[str, Array], str]) -> str:
    """Source that replaces each array by `moved(its name, the array)`."""
    lines = {}
    for name, value in _named(call).items():
        if isinstance(value, np.ndarray):
            lines[name] = moved(name, value)
        elif isinstance(value, list):
            items = [moved(f"{name}[{index}]", each) for index, each in enumerate(value)]
            lines[name] = name if items[:1] == [f"{name}[0]"] else f"[{', '.join(items)}]"
    return "\n".join(f"{name} = {source}" for name, source in lines.items() if source != name)


def _named(call: Call) -> dict[str, Any]:
    return call.arguments | ({"g": list(call.cotangents)} if call.cotangents else {})


def _dtype_source(dtype: Any) -> str:
    return "np.dtype(ml_dtypes.bfloat16)" if dtype == bfloat16 else f"np.dtype('{dtype}')"


def array_source(array: Array, numpy_dtypes: bool = False) -> str:
    source = _flat_source((array.astype(float32) if array.dtype == bfloat16 else array).flatten())
    source += f".reshape({array.shape})" * (array.ndim != 1)
    source += ".astype(ml_dtypes.bfloat16)" * (array.dtype == bfloat16 and numpy_dtypes)
    buffer, offset, _, strides = split_view(array)
    is_dense = array.flags.c_contiguous and not offset
    return source if is_dense else f"strided({source}, {buffer.size}, {offset}, {strides})"


def _flat_source(flat: Array) -> str:
    dtype, bits = f"'{flat.dtype}'", flat.view(f"V{flat.itemsize}")
    if flat.size > 8:
        content, step = flat.tobytes(), flat.itemsize
        period = content.find(content[: min(flat.size // 2, _MAX_PERIOD) * step], step)
        if period == step and content[step:] == content[:-step]:
            return f"np.full({flat.size}, {literal(flat[0])}, {dtype})"
        if period > 0 and not period % step and content[period:] == content[:-period]:
            return f"np.resize({_flat_source(flat[: period // step])}, {flat.size})"
        usual = min((0, flat.size // 3, -2), key=lambda index: np.count_nonzero(bits != bits[index]))
        if (places := np.flatnonzero(bits != bits[usual])).size <= min(flat.size // 4, _MAX_LISTED):
            background = f"np.full({flat.size}, {literal(flat[usual])}, {dtype})"
            return f"planted({background}, {places.tolist()}, {_flat_source(flat[places])})"
    if flat.size <= _MAX_LISTED:
        lines = textwrap.wrap(", ".join(map(literal, flat)), _WIDTH, break_on_hyphens=False)
        return "np.array([{}], {})".format("\n    ".join(lines), dtype)
    return f"unpacked({dtype}, '''\n{base64.encodebytes(zlib.compress(flat.tobytes())).decode()}''')"


def backend_source(path: Path, fields: Mapping[str, Any], spelt: Mapping[str, str], call: Call, via: str) -> Source:
    """For a backend file, whose `fields` are `spelt` in its own case. The script runs the file again."""
    table = "kernels" if call.cotangents is None else "gradients"
    words = [f"{name}={name}" if each.keyword_only else name for name, each in call.op.parameters.items()]
    words = ["g[0]" if len(call.cotangents) == 1 else "tuple(g)", *words] if call.cotangents else words
    there, back = (f"backend['{spelt[name]}']({{}})" if name in fields else "{}" for name in ("to_device", "to_host"))
    kernel, run = f"backend['{spelt.get(table)}']['{call.op.name}']", "out = {}({})"
    if getattr(fields.get(table, {}).get(call.op.name), "writes_out", False):
        blanks = [
            there.format(f"np.ones({spec.shape}, {_dtype_source(spec.dtype)})") for spec in as_tuple(call.specs())
        ]
        run, words = f"out = {', '.join(blanks)}\n{{}}({{}})", [*words, "out=out"]
    lines = [
        run.format(kernel, ", ".join(words)),
        "out = out if isinstance(out, (tuple, list)) else [out]",
        *[f"backend['{spelt.get('synchronize')}']()"] * ("synchronize" in fields),
        f"got = [np.asarray({back.format('each')}) for each in out]",
    ]
    loading = f"sys.path.append({str(path.parent)!r})\nbackend = runpy.run_path({str(path)!r})"
    definitions = f"import runpy\nimport sys\nimport numpy as np\n\n{loading}"
    return Source(definitions, moves(call, lambda name, _: there.format(name)), "\n".join(lines), numpy_dtypes=True)
