"""setuptools helpers. An extension called `my_ops` becomes libmy_ops.so, and my_ops.py, which loads it."""

import shutil
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.build_ext import build_ext

from opconform.device_kernels.extension.build import build
from opconform.device_kernels.extension.toolchain import chosen_target

_MODULE = '''"""The custom ops of {library}, each as a function. This file is generated."""

from pathlib import Path

import opconform

_library = opconform.load_library(Path(__file__).with_name({library!r}))
__all__ = _library.__all__
globals().update({{name: getattr(_library, name) for name in __all__}})
'''
_IGNORED = ("swig_opts", "export_symbols", "py_limited_api")


class CppExtension(setuptools.Extension):  # type: ignore[misc]
    """A setuptools Extension of custom ops. Its .cu sources are left out, unless $OPCONFORM_TARGET says otherwise."""

    target = "cpu"

    def __init__(self, name: str, sources: list[str], *, gpu_flags: list[str] | None = None, **options: Any) -> None:
        for option in options.keys() - (vars(setuptools.Extension(name, [])).keys() - set(_IGNORED)):
            raise TypeError(f"{type(self).__name__}: unknown option {option}={options[option]!r}")
        super().__init__(name, sources, **options)
        self.gpu_flags = gpu_flags or []


class CUDAExtension(CppExtension):
    """Its .cu sources are built with nvcc, unless $OPCONFORM_TARGET says otherwise."""

    target = "cuda"


class BuildExtension(build_ext):  # type: ignore[misc]
    """The `build_ext` command. It builds any other extension as setuptools does."""

    def get_ext_filename(self, fullname: str) -> str:
        if not isinstance(self.ext_map.get(fullname), CppExtension):
            return super().get_ext_filename(fullname)  # type: ignore[no-any-return]
        *package, name = fullname.split(".")
        return str(Path(*package, f"lib{name}.so"))  # Python would take NAME.so for the module itself

    def build_extension(self, extension: Any) -> None:
        if not isinstance(extension, CppExtension):
            return super().build_extension(extension)  # type: ignore[no-any-return]
        macros = [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in extension.define_macros]
        macros += [f"-U{name}" for name in extension.undef_macros]
        library = build(
            extension.sources,
            target=chosen_target(None) or extension.target,
            include_dirs=extension.include_dirs,
            cxx_flags=macros + extension.extra_compile_args,
            gpu_flags=macros + extension.gpu_flags,
            link_flags=[
                *extension.extra_objects,
                *(f"-L{folder}" for folder in extension.library_dirs),
                *(word for folder in extension.runtime_library_dirs for word in ("-Xlinker", f"-rpath={folder}")),
                *(f"-l{name}" for name in extension.libraries),
                *extension.extra_link_args,
            ],
        )
        path = Path(self.get_ext_fullpath(extension.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # a process that has the old one loaded keeps it
        shutil.copyfile(library, path)
        self._write_module(extension)

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        for extension in self.extensions:
            if isinstance(extension, CppExtension):
                self._write_module(extension)

    def _write_module(self, extension: CppExtension) -> None:
        library = Path(self.get_ext_fullpath(extension.name))
        module = library.with_name(f"{extension.name.rpartition('.')[2]}.py")
        if module.exists() and "This file is generated." not in module.read_text(errors="replace"):
            raise FileExistsError(f"{module} is in the way of the module for {extension.name}; rename one of them")
        module.write_text(_MODULE.format(library=library.name))


def setup(**attributes: Any) -> Any:
    """`setuptools.setup`, with BuildExtension as its `build_ext`."""
    commands = {"build_ext": BuildExtension} | attributes.get("cmdclass", {})
    return setuptools.setup(**attributes | {"cmdclass": commands})
