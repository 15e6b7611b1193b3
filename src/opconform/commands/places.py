"""`opconform places`."""

from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from opconform.harness.errors import UsageError
from opconform.harness.place import get_place, place_names


def main(arguments: Namespace) -> int:
    for name in place_names():
        with ProcessPoolExecutor(1) as process:  # frameworks that share a process can crash each other
            try:
                status = process.submit(_status, name).result()
            except BrokenProcessPool:
                status = "no   it crashed while loading"
        print(f"{name:17} {status}", flush=True)
    print(f"{'FILE.py':17} your own backend\n{'FILE.cc, FILE.so':17} a library of custom ops")
    return 0


def _status(name: str) -> str:
    try:
        place = get_place(name)
    except UsageError as error:
        return f"no   {str(error).removeprefix(f'place {name!r} is not available: ')}"
    return "yes  " + ", ".join(filter(None, [f"{len(place.kernels)} ops", str(place.version), str(place.hardware)]))
