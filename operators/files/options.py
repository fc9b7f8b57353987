"""Operator properties that import and export share."""

from pathlib import Path
from typing import Any

from bpy.props import EnumProperty, StringProperty

from ...splatsmith import formats
from ...splatsmith.core import axes

FILE_EXTENSIONS = list(dict.fromkeys(Path(f"_{entry.suffix}").suffix for entry in formats.FORMATS))


def create_filter_property() -> Any:
    return StringProperty(
        default=";".join(f"*{suffix}" for suffix in FILE_EXTENSIONS), options={"HIDDEN"}
    )


def create_up_axis_property() -> Any:
    automatic = ("AUTO", "Automatic", "Y for glTF and SPZ, and -Y for the other formats")
    items = [automatic, *((up, up, f"The file's {up} axis points up") for up in axes.UP_AXES)]
    return EnumProperty(name="Up", description="Up axis of the file", items=items)


def resolve_up_axis(up_option: str, path: Path) -> str:
    return formats.detect_format(path).up_axis if up_option == "AUTO" else up_option
