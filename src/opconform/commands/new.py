"""`opconform new OP`: a reference, kernels and a test class that pass as they are, to be edited into your own op."""

import keyword
import shlex
from argparse import Namespace
from pathlib import Path

import opconform
from opconform.harness.errors import UsageError

_FILES = {
    "{op}_reference.py": '''"""What {op} means. Replace x / (1 + |x|) by your own definition."""

import numpy as np

from opconform import FLOAT, Array, Gradient, algorithms, elementwise, op


def gradient(g, x):
    return g * np.square(1 / (1 + np.abs(x)))


# algorithms() derives the error bound from the reference's own steps. Others are exact and ulps(n).
@op(FLOAT, algorithms(), infer=elementwise, gradient=Gradient(gradient))
def {op}(x: Array):
    return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))
''',
    "test_{op}.py": """import {op}_kernels  # noqa: F401 (it declares the op and registers its kernels)

from opconform import OpTest, elementwise_cases


class Test{title}(OpTest):
    op_type = "{op}"
    cases = elementwise_cases
""",
    "{op}_kernels.py": '''"""The kernels under test. Replace them by calls of your own."""

import numpy as np
import {op}_reference  # noqa: F401 (it declares the op)

from opconform import FLOAT, KernelKey, register_kernel


def forward(x):
    held = x.astype(np.float64).clip(-1e300, 1e300)
    return np.asarray(held / (1 + np.abs(held))).astype(x.dtype)


def backward(g, x):
    scale = 1 + np.abs(x.astype(np.float64))
    return np.asarray(g.astype(np.float64) / scale / scale).astype(x.dtype)


for dtype in FLOAT:
    register_kernel("{op}", KernelKey(dtype, "cpu"), forward)
    register_kernel("{op}", KernelKey(dtype, "cpu"), backward, gradient=True)
''',
}
_USED_BY_THE_TEMPLATE = ("np", "gradient", "x", "g")


def main(arguments: Namespace) -> int:
    name, folder = arguments.op, Path(arguments.dir)
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name.startswith("_"):
        raise UsageError(f"OP={name!r} must be a Python name, such as soft_sign")
    if name in opconform.all_ops():
        raise UsageError(f"{name} is in the catalogue already: check it with `opconform run --op {name}`")
    if name in (*opconform.__all__, *_USED_BY_THE_TEMPLATE):
        raise UsageError(f"OP={name!r} is a name that opconform uses; choose another")
    title = name.title().replace("_", "")
    files = {folder / path.format(op=name): text.format(op=name, title=title) for path, text in _FILES.items()}
    for path in files:
        if path.exists():
            raise UsageError(f"{path} exists already; nothing was written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text)
            print(f"wrote {path}")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    print("check it with: opconform run", shlex.quote(str(folder / f"test_{name}.py")))
    return 0
