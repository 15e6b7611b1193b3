"""An operator test harness and conformance suite. Every op is a function here too: `opconform.less(x, y)`.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

import opconform.builtin as builtin
from opconform.harness import VERSION

__version__ = VERSION

_MODULES = {
    "builtin": "CPUPlace CUDAPlace is_compiled_with_cuda",
    "device_kernels.extension.library": "load load_library place_of",
    "device_kernels.extension.packaging": "BuildExtension CppExtension CUDAExtension setup",
    "device_kernels.extension.toolchain": "get_include get_lib",
    "device_kernels.extension.wrappers": "append_op",
    "harness.bounds": "Allowed Trial exact summation ulps",
    "harness.case": "Case Data case",
    "harness.dtypes": "ALL BOOL COMPLEX FLOAT INEXACT INT NUMERIC ORDERED REAL bfloat16",
    "harness.errors": "Unavailable Unsupported",
    "harness.estimate": "algorithms",
    "harness.frontend.autograd": "gradients",
    "harness.frontend.executor": "Executor",
    "harness.frontend.program": "Program Variable create_global_var data default_main_program "
    "default_startup_program disable_static enable_static in_dynamic_mode program_guard",
    "harness.frontend.tensor": "Tensor from_dlpack get_device set_device to_tensor",
    "harness.guards": "writes_out",
    "harness.keys": "KernelKey cheapest_chain get_transform register_transform",
    "harness.op": "Gradient Op all_ops get_op op",
    "harness.optest": "OpTest generate_tests",
    "harness.place": "Place get_place is_available place_names",
    "harness.registry": "register_place",
    "harness.selection": "register_kernel",
    "harness.shapes": "Spec elementwise predicate",
    "harness.signature": "AnyArray Array Indices Mask Operand",
    "suites.elementwise_cases": "elementwise_cases",
}
_HOME = {name: f"opconform.{module}" for module, names in _MODULES.items() for name in names.split()}
__all__ = ["fills", *_HOME]

builtin.register()


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if name == "fills":
        return import_module("opconform.harness.fills")
    functions = import_module("opconform.harness.frontend.functions")  # which also gives tensors their operators
    if name in _HOME:
        globals()[name] = getattr(import_module(_HOME[name]), name)
    elif (op := import_module("opconform.harness.op").all_ops().get(name)) is None:
        raise AttributeError(f"opconform has no op or other attribute named {name!r}")
    elif not op.has_reference:
        return functions.function_of(op)  # a custom op may be loaded again
    else:
        globals()[name] = functions.function_of(op)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *import_module("opconform.harness.op").all_ops()})
