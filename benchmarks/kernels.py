"""The CPU kernels through the public eager API, beside NumPy and PyTorch. It takes `opconform bench`'s options."""

import sys

from opconform.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", "--place", "cpu", "--place", "numpy", "--place", "torch:cpu", *sys.argv[1:]]))
