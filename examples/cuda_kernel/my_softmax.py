"""A backend that runs softmax.cu on the emulator: opconform run --place my_softmax.py --op softmax"""

from pathlib import Path

import numpy as np

from opconform.device_kernels.cuda.emulation.kernel import EmulatedKernel

SOURCE = Path(__file__).with_name("softmax.cu").read_text()
kernel = EmulatedKernel(SOURCE, "softmax")


def softmax(x, *, axis):
    rows = np.ascontiguousarray(np.moveaxis(x, axis, -1))
    out = np.empty_like(rows)
    if rows.size:
        kernel(rows.size // rows.shape[-1], 128, (rows, out, rows.shape[-1]))
    return np.moveaxis(out, -1, axis)


KERNELS = {"softmax": softmax}
DTYPES = ["float32"]
