"""`opconform ops`."""

import json
from argparse import Namespace
from typing import Any

from opconform.harness.dtypes import NAME
from opconform.harness.op import Op, all_ops
from opconform.harness.signature import REQUIRED


def main(arguments: Namespace) -> int:
    records = [_record(op) for op in all_ops().values()]
    if arguments.json:
        print(json.dumps(records, indent=1))
        return 0
    for record in records:
        print(f"{record['family']:14} {record['name']:22} {' '.join(record['dtypes'])}")
    return 0


def _record(op: Op) -> dict[str, Any]:
    parameters = list(op.parameters.values())
    words = [p.name if p.default is REQUIRED else f"{p.name}={p.default!r}" for p in parameters]
    if (positional := sum(not p.keyword_only for p in parameters)) < len(parameters):
        words.insert(positional, "*")
    return {
        "name": op.name,
        "family": op.family,
        "dtypes": [NAME[dtype] for dtype in op.dtypes],
        "signature": f"{op.name}({', '.join(words)})",
        "differentiable": op.gradient is not None,
    }
