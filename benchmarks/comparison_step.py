"""The comparison step beside numpy.testing.assert_allclose and torch.testing.assert_close, on a passing result."""

import tracemalloc
from functools import partial
from timeit import Timer

import numpy as np
import torch

from opconform import Allowed
from opconform.harness.compare import compare
from opconform.harness.timing import best_seconds


def main() -> None:
    print(f"{'elements':>12} {'ours':>11} {'assert_allclose':>16} {'assert_close':>13} {'our extra memory':>17}")
    for size in (70, 10**4, 10**7):
        x = np.random.default_rng(0).standard_normal(size, np.float32)
        got, wide = np.exp(x), np.exp(x.astype(np.float64))  # NumPy's float32 exp is off by up to 2.5 ULP
        want = wide.astype(np.float32)
        ours = partial(compare, got, wide, Allowed(ulps=3))
        assert not ours().wrong
        peers = [
            partial(np.testing.assert_allclose, got, want, rtol=1e-6),
            partial(torch.testing.assert_close, torch.from_numpy(got), torch.from_numpy(want)),
        ]
        seconds, numpys, torchs = (best_seconds(Timer(each)) for each in (ours, *peers))
        tracemalloc.start()
        ours()
        extra = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ratios = f"{numpys / seconds:15.1f}x {torchs / seconds:12.1f}x"
        print(f"{size:12,} {seconds * 1e6:8.1f} us {ratios} {extra / 1e6:14.2f} MB")


if __name__ == "__main__":
    main()
