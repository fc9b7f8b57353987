"""The add-on's preferences. Only they determine which executable runs a job."""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import bpy
from bpy.props import BoolProperty, StringProperty

from .splatsmith.core.errors import SplatsmithError
from .splatsmith.install.environment import TrainerEnvironment, get_venv_python
from .splatsmith.jobs import store

ADDON_PACKAGE = __name__.rsplit(".", 1)[0]

_TRAINER_STATE_ERRORS = {
    "missing": "The trainer is not installed. Press Install Trainer.",
    "unfinished": "The trainer's installation has not finished. Press Repair Trainer to resume it.",
    "broken": "The trainer's Python interpreter is missing. Press Repair Trainer.",
    "outdated": "The trainer is outdated for this version of Splatsmith. Press Update Trainer.",
}


class PreferencesMixin:
    """The stored preferences. panels/preferences.py adds `draw` to make the registered class."""

    bl_idname = ADDON_PACKAGE

    python: StringProperty(
        name="Existing Python",
        description="A Python that has Splatsmith's requirements, to use instead of the private "
        "trainer. Leave empty to use the one that Install Trainer sets up",
        subtype="FILE_PATH",
        default=os.environ.get("SPLATSMITH_PYTHON", ""),
    )
    data_folder: StringProperty(
        name="Data Folder",
        description="Directory for jobs and the trainer. Leave empty for the platform default",
        subtype="DIR_PATH",
    )
    package_index: StringProperty(
        name="Package Index",
        description="A mirror of PyPI to install from. Leave empty for PyPI itself",
    )
    torch_index: StringProperty(
        name="PyTorch Index",
        description="A mirror of PyTorch's index, for Install gsplat. "
        "Leave empty for automatic selection",
    )
    preview: BoolProperty(
        name="Live Preview",
        description="Show the splats in the viewport during training",
        default=True,
    )


def get_preferences() -> PreferencesMixin:
    """Return the preferences, or their defaults if `blender --addons` enabled the add-on."""
    if entry := bpy.context.preferences.addons.get(ADDON_PACKAGE):
        return cast(PreferencesMixin, entry.preferences)
    definitions = PreferencesMixin.__annotations__.items()
    defaults = {name: definition.keywords.get("default", "") for name, definition in definitions}
    return cast(PreferencesMixin, SimpleNamespace(**defaults))


def _parse_absolute_path(text: str, property_label: str) -> Path:
    """Reject relative paths, through which a .blend file could select the executable."""
    path = Path(text.strip().strip('"')).expanduser()
    if text.startswith("//") or not path.is_absolute():
        raise SplatsmithError(
            f"{property_label} in Splatsmith's preferences must be a full path, not {text!r}."
        )
    return path


def get_data_directory() -> Path:
    configured_path = get_preferences().data_folder
    return (
        _parse_absolute_path(configured_path, "Data Folder")
        if configured_path
        else store.get_data_directory()
    )


def get_trainer_environment() -> TrainerEnvironment:
    return TrainerEnvironment(get_data_directory())


def get_trainer_python() -> Path:
    """Return the interpreter that runs jobs. Raise SplatsmithError if none is usable."""
    if configured_path := get_preferences().python:
        python = _parse_absolute_path(configured_path, "Existing Python")
        python = get_venv_python(python) if python.is_dir() else python
        if not python.is_file():
            raise SplatsmithError(
                f"There is no Python at {python}. Correct or clear Existing Python "
                "in Splatsmith's preferences."
            )
        return python
    environment = get_trainer_environment()
    if error_message := _TRAINER_STATE_ERRORS.get(environment.get_state()):
        raise SplatsmithError(error_message)
    return environment.python_executable


def get_trainer_error() -> str:
    """Return why the trainer is unusable, or "" if it is usable."""
    try:
        get_trainer_python()
    except SplatsmithError as error:
        return str(error)
    return ""
