"""Options that several commands share: the fields of Settings, and upward axes."""

import argparse
from dataclasses import fields
from typing import Any

from ..core import axes
from ..core.settings import Settings, get_setting_fields, get_value_type


def add_settings_options(parser: argparse.ArgumentParser, command: str) -> None:
    """Add an option for each setting of `command`, which is "train" or "prune"."""
    advanced = parser.add_argument_group("advanced options")
    for setting in get_setting_fields(command):
        metadata, value_type = setting.metadata, get_value_type(setting)
        group = advanced if metadata["advanced"] else parser
        default = "automatic" if setting.default is None else setting.default
        if value_type is bool and default != "automatic":
            default = "on" if default else "off"
        help = f"{metadata['help']} (default: {default})".replace("%", "%%")
        flag = f"--{setting.name.replace('_', '-')}"
        options: dict[str, Any] = {
            "type": value_type,
            "metavar": {int: "N", float: "X"}.get(value_type),
        }
        if value_type is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif "choices" in metadata:
            options["choices"] = metadata["choices"]
        group.add_argument(flag, default=setting.default, help=help, **options)


def read_settings(arguments: argparse.Namespace) -> Settings:
    values = vars(arguments)
    return Settings(**{s.name: values[s.name] for s in fields(Settings) if s.name in values})


def add_up_axis_option(parser: argparse.ArgumentParser, option: str, file_label: str) -> None:
    parser.add_argument(
        option,
        type=str.upper,
        choices=axes.UP_AXES,
        help=f"{file_label}'s up axis, as in {option}=-Z (default: Y for glTF and SPZ, else -Y)",
    )
