"""The peer: PyTorch's OpInfo reference inputs for 20 ops, each result held to its NumPy reference by assert_close.

`python opinfo.py K N` runs the Kth of N shares, and prints how many calls it made.
"""

import sys
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

# Our name for each op, and OpInfo's.
OPS = {name: name for name in ("add", "remainder", "pow", "exp", "log", "sin", "tanh", "sqrt", "maximum", "sum")}
OPS |= {name: name for name in ("argmax", "var", "matmul", "sort", "where")}
OPS |= {"multiply": "mul", "divide": "div", "equal": "eq", "less": "lt", "max": "amax"}
REFERENCES = {"matmul": np.matmul}


def to_numpy(value):
    if isinstance(value, torch.dtype):
        return to_numpy(torch.empty(0, dtype=value)).dtype
    if not isinstance(value, torch.Tensor):
        return value
    wider = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return value.to(wider.get(value.dtype, value.dtype)).resolve_conj().numpy()


def check(info, sample):
    """Whether the result agreed is beside the point here, and so is a sample that NumPy does not take."""
    try:
        got = info(sample.input, *sample.args, **sample.kwargs)
        if reference := info.ref or REFERENCES.get(info.name):
            keywords = {name: to_numpy(value) for name, value in sample.kwargs.items()}
            want = reference(to_numpy(sample.input), *map(to_numpy, sample.args), **keywords)
            torch.testing.assert_close(got, torch.as_tensor(np.asarray(want)).to(got.dtype), equal_nan=True)
    except Exception:
        pass


def main(share: int, shares: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1 if shares > 1 else torch.get_num_threads())
    infos = [next(info for info in op_db if info.name == name) for name in OPS.values()]
    pairs = [(info, dtype) for info in infos for dtype in sorted(info.supported_dtypes("cpu"), key=str)]
    calls = 0
    for info, dtype in pairs[share::shares]:
        for sample in info.reference_inputs("cpu", dtype):
            check(info, sample)
            calls += 1
    print(calls)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
