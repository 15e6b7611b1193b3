"""The ops and places that come with opconform, announced through the calls that a third party uses."""

import os
from importlib import import_module
from typing import Self

from opconform.harness import registry

FAMILIES = (
    "comparison logic arithmetic rounding elementary activation reduction scan normalization product window attention "
    "manipulation indexing ordering creation loss optimizer random"
)
FRAMEWORKS = ("numpy", "array-api:numpy", "torch:cpu", "jax:cpu", "paddle:cpu", "onnxruntime:cpu", "cupy:0")


class CPUPlace(str):
    def __new__(cls) -> Self:
        return super().__new__(cls, "cpu")


class CUDAPlace(str):
    def __new__(cls, device: int = 0) -> Self:
        return super().__new__(cls, f"cuda:{device}")


def is_compiled_with_cuda() -> bool:
    """Whether `CUDAPlace(0)` can run here. The device files are looked for first, to spare importing CuPy."""
    has_driver = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")
    return has_driver and bool(import_module("opconform.harness.place").is_available("cuda:0"))


def register() -> None:
    for family in FAMILIES.split():
        registry.register_ops(f"opconform.reference_kernels.{family}")
    registry.register_place("reference", "opconform.harness.reference_place")
    registry.register_place("cpu", "opconform.device_kernels.cpu", is_default=lambda: True)
    registry.register_place(
        "cuda", "opconform.device_kernels.cuda.gpu", example="cuda:0", is_default=is_compiled_with_cuda
    )
    registry.register_place("cuda-emulator", "opconform.device_kernels.cuda.emulator")
    for example in FRAMEWORKS:
        name = example.partition(":")[0]
        registry.register_place(name, f"opconform.device_kernels.frameworks.{name.replace('-', '_')}", example=example)
    for suffix in (".so", ".cc", ".cpp", ".cxx", ".cu", ".hip"):
        registry.register_file_loader(suffix, "opconform.device_kernels.extension.library")
    registry.reporters.append("opconform.reports.files")
    registry.dialects.append("opconform.paddle.aliases")
    registry.fallback_places += ["cpu", "reference"]
