"""Conversion between dataclasses and the JSON objects that a job directory stores."""

from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints


@dataclass(frozen=True)
class Stored:
    """How a field is stored. Use it as `frame_count: Annotated[int, Stored("frames")]`."""

    key: str = ""  # The JSON key. Defaults to the field's name.
    optional: bool = False  # Omit the key while the field has its default value.
    positional: bool = False  # Store a nested dataclass as the list of its field values.


OPTIONAL = Stored(optional=True)


def _get_field_layouts(record_class: type) -> dict[str, tuple[Any, Stored]]:
    """Return each field's type and storage options, by field name."""
    layouts = {}
    for name, hint in get_type_hints(record_class, include_extras=True).items():
        field_type, stored = get_args(hint) if get_origin(hint) is Annotated else (hint, Stored())
        layouts[name] = field_type, stored
    return layouts


def _serialize_value(value: object) -> object:
    if is_dataclass(value):
        return serialize_record(value)
    if isinstance(value, list | tuple):
        return [_serialize_value(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def serialize_record(record: Any) -> dict[str, Any]:
    """Convert a dataclass instance to a JSON object.

    A field may hold a JSON value, a Path, a dataclass, a NamedTuple, or a list of those.
    """
    layouts, content = _get_field_layouts(type(record)), {}
    for field in fields(record):
        stored, value = layouts[field.name][1], getattr(record, field.name)
        if stored.optional and value == field.default:
            continue
        if stored.positional:
            value = [getattr(value, nested_field.name) for nested_field in fields(value)]
        content[stored.key or field.name] = _serialize_value(value)
    return content


def _deserialize_value(value_type: Any, value: Any, *, strict: bool) -> object:
    if get_origin(value_type) in (Union, UnionType):
        if value is None:
            return None
        (value_type,) = set(get_args(value_type)) - {NoneType}
    if get_origin(value_type) is list:
        return [_deserialize_value(get_args(value_type)[0], item, strict=strict) for item in value]
    if not isinstance(value_type, type):
        return value
    if is_dataclass(value_type) and isinstance(value, dict):
        return deserialize_record(value_type, value, strict=strict)
    if is_dataclass(value_type) or issubclass(value_type, tuple):
        return value_type(*value)
    return Path(value) if value_type is Path else value


def deserialize_record[Record](
    record_class: type[Record], content: dict[str, Any], *, strict: bool = False
) -> Record:
    """Invert `serialize_record`. A field whose key is absent gets its default value.

    Raises TypeError if a field without a default is absent or, with `strict`, a key is unknown.
    """
    remaining, values = dict(content), {}
    for name, (field_type, stored) in _get_field_layouts(record_class).items():
        if (key := stored.key or name) in remaining:
            values[name] = _deserialize_value(field_type, remaining.pop(key), strict=strict)
    if strict and remaining:
        raise TypeError(f"{record_class.__name__} has no field {', '.join(remaining)}")
    return record_class(**values)
