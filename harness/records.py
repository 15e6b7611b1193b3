"""Versioned JSON files that hold dataclasses. Reading checks each field against its annotation."""

import json
import reprlib
import sys
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from opconform.harness.errors import UsageError
from opconform.harness.storage import write_atomically

Record = TypeVar("Record")

_NOUNS = {str: "a string", bool: "true or false", int: "an integer", list: "a list", dict: "an object"}


class Malformed(ValueError):
    where = ""  # the path to the value, which grows as the error travels outwards


def save_record(path: Path, version: int, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps({"format": version, **content}, allow_nan=False).encode())


def load_record(path: Path, version: int, record_type: type[Record], rows: str) -> Record:
    """`rows` names the field that tells this kind of file from any other."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is truncated or is not JSON: {error}") from None
    found = content.get("format") if isinstance(content, dict) else None
    if type(found) is int and found > version:
        raise UsageError(f"{path} has format {found}, and this release reads {version}: upgrade opconform")
    if type(found) is not int or found < 1 or content.get(rows) is None:
        raise UsageError(f"{path} is not an opconform {rows} file: it needs a format number and {rows}")
    try:
        return from_json(record_type, content)
    except Malformed as error:
        raise UsageError(f"{path} is malformed: {error.where.lstrip('.') or 'it'} {error}") from None


def from_json(record_type: type[Record], content: Any) -> Record:
    """Unknown fields are passed over, since a later release may add some. A null field counts as absent."""
    annotation: Any = record_type
    record: Record = _reader(annotation)(content)
    return record


@cache
def _reader(annotation: Any) -> Callable[[Any], Any]:
    if is_dataclass(annotation):
        return _record_reader(annotation)
    if annotation is Any:
        return _read_anything
    if annotation is float:
        return _read_number
    if (container := get_origin(annotation)) is None:
        return lambda value: value if type(value) is annotation else _refuse(value, _NOUNS[annotation])
    read_item = _reader(get_args(annotation)[-1])

    def read(value: Any) -> Any:
        if type(value) is not container:
            _refuse(value, _NOUNS[container])
        items = {}
        try:
            for key, item in enumerate(value) if container is list else value.items():
                items[key] = read_item(item)
        except Malformed as error:
            error.where = f"[{key!r}]{error.where}"
            raise
        return list(items.values()) if container is list else items

    return read


def _record_reader(record_type: Any) -> Callable[[Any], Any]:
    readers = {name: _reader(annotation) for name, annotation in get_type_hints(record_type).items()}
    required = {each.name for each in fields(record_type) if each.default is each.default_factory is MISSING}
    validate = getattr(record_type, "validate", lambda record: None)  # for what annotations cannot say

    def read(value: Any) -> Any:
        if type(value) is not dict:
            _refuse(value, _NOUNS[dict])
        given = {}
        try:
            for name, item in value.items():
                if name in readers and item is not None:
                    given[name] = readers[name](item)
        except Malformed as error:
            error.where = f".{name}{error.where}"
            raise
        if not given.keys() >= required:
            raise Malformed(f"has no {min(required - given.keys())}")
        validate(record := record_type(**given))
        return record

    return read


def _read_number(value: Any) -> Any:
    finite = type(value) in (float, int) and abs(value) <= sys.float_info.max
    return float(value) if finite else _refuse(value, "a finite number")


def _read_anything(value: Any) -> Any:
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        _refuse(value, "strict JSON")
    return value


def _refuse(value: Any, wanted: str) -> None:
    raise Malformed(f"is {reprlib.repr(value)}, not {wanted}")
