"""Temporary."""
import ctypes, struct
import numpy as np
def launch(kernel, count, grain, *arguments):
    keep = []
    def words(args):
        w = np.array([a.ctypes.data if isinstance(a, np.ndarray) else words(a) if isinstance(a, tuple) else struct.unpack("q", struct.pack("d", a))[0] if isinstance(a, float) else a for a in args] or [0], np.int64)
        keep.append(w)
        return w.ctypes.data
    if count > 0:
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(kernel)(words((0, *arguments)) + 8, 0, count)
        return int(keep[-1][0])
    return 0
THREADS = 2
