"""`pip install --no-build-isolation .` gives the module `custom_ops`; `python setup.py build` gives its library."""

from opconform import CppExtension, setup

setup(name="custom_ops", version="1.0", py_modules=[], ext_modules=[CppExtension("custom_ops", ["relus.cc"])])
