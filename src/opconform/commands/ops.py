"""`opconform ops`."""

import inspect
import json
import textwrap
from argparse import Namespace
from typing import Any

from opconform.harness.dtypes import NAME
from opconform.harness.op import Op, all_ops, get_op


def main(arguments: Namespace) -> int:
    ops = [get_op(name.lower()) for name in arguments.names] or list(all_ops().values())
    if arguments.json:
        print(json.dumps(list(map(_record, ops)), indent=1))
    else:
        print("\n".join(map(_details if arguments.names else _line, ops)))
    return 0


def _record(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "family": op.family,
        "dtypes": [NAME[dtype] for dtype in op.dtypes],
        "signature": op.signature,
        "differentiable": op.gradient is not None,
    }


def _line(op: Op) -> str:
    return f"{op.family:14} {op.name:22} {' '.join(NAME[dtype] for dtype in op.dtypes)}"


def _details(op: Op) -> str:
    gradients = ", ".join(op.differentiable_operands) if op.gradient else "none"
    lines = [inspect.getdoc(op.reference), f"dtypes: {' '.join(_record(op)['dtypes'])}", f"gradients: {gradients}"]
    return op.signature + "\n" + textwrap.indent("\n".join(filter(None, lines)), "  ")
