"""The kernel is right, and the emulator notices when its barrier goes."""

from pathlib import Path

import numpy as np
import pytest

from opconform.device_kernels.cuda.emulation.kernel import EmulatedKernel, KernelFault

SOURCE = Path(__file__).with_name("softmax.cu").read_text()


def softmax(source, x):
    out = np.empty_like(x)
    EmulatedKernel(source, "softmax")(len(x), 128, (x, out, x.shape[1]))
    return out


def test_equal_logits_share_the_weight():
    assert (softmax(SOURCE, np.full((3, 256), 1000, np.float32)) == 1 / 256).all()


def test_the_barrier_is_needed():
    with pytest.raises(KernelFault, match="kernel softmax: missing barrier"):
        softmax(SOURCE.replace("__syncthreads();", ""), np.ones((1, 256), np.float32))
