"""The paths and the installation state of the trainer's private Python environment."""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..core.errors import SplatsmithError
from ..jobs.directory import write_json
from .dependencies import PROJECT_DIRECTORY, TRAINER_EXTRAS, Dependencies, read_dependencies

_MARKER_FILE_NAME = "splatsmith-trainer.json"


def get_venv_python(venv_directory: Path) -> Path:
    """Return the path of a virtual environment's Python executable."""
    return venv_directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


@dataclass(frozen=True)
class TrainerEnvironment:
    data_directory: Path
    project_directory: Path = PROJECT_DIRECTORY

    @property
    def dependencies(self) -> Dependencies:
        return read_dependencies(self.project_directory)

    @property
    def root_directory(self) -> Path:
        return self.data_directory / "trainer"

    @property
    def venv_directory(self) -> Path:
        return self.root_directory / "environment"

    @property
    def python_executable(self) -> Path:
        return get_venv_python(self.venv_directory)

    @property
    def _marker_path(self) -> Path:
        return self.root_directory / _MARKER_FILE_NAME

    def read_record(self) -> dict[str, Any]:
        """Return the installation record from the marker file, or {} if it is unreadable."""
        try:
            record: dict[str, Any] = json.loads(self._marker_path.read_bytes())
        except (OSError, ValueError):
            return {}
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        """Write the marker file. `root_directory` must already have one, or be empty or absent."""
        if (
            not self.has_marker_file()
            and self.root_directory.exists()
            and any(self.root_directory.iterdir())
        ):
            raise SplatsmithError(
                f"{self.root_directory} holds files that are not Splatsmith's. "
                "Choose another Data Folder."
            )
        self.root_directory.mkdir(parents=True, exist_ok=True)
        write_json(self._marker_path, record)

    def has_marker_file(self) -> bool:
        return self._marker_path.exists()

    def get_state(self) -> Literal["missing", "unfinished", "broken", "outdated", "ready"]:
        if not self.has_marker_file():
            return "missing"
        record = self.read_record()
        if not record.get("complete"):
            return "unfinished"
        if not (self.python_executable.exists() and Path(record["base_python"]).exists()):
            return "broken"
        matches = all(record.get(key) == value for key, value in self.get_specification().items())
        return "ready" if matches and not self.find_stale_pins(record) else "outdated"

    def get_specification(self) -> dict[str, Any]:
        """Return the entries of the record that the project's files determine, except the pins."""
        groups = ("base", *TRAINER_EXTRAS)
        return {
            "requested_python": self.dependencies.python_version,
            "requirements": {group: self.dependencies.requirements[group] for group in groups},
        }

    def find_stale_pins(self, record: dict[str, Any]) -> list[str]:
        """Return the pins of the packages installed in `record` that left the lock file."""
        locked_pins = self.dependencies.get_trainer_pins(record.get("cuda_major", 13))
        return [pin for pin in record.get("pins", []) if pin not in locked_pins]

    def remove_environment(self) -> None:
        """Delete the environment and its downloads, the marker last so that it can be retried."""
        if self.has_marker_file():
            self.write_record({})
            for subdirectory in self.root_directory.glob("*/"):
                shutil.rmtree(subdirectory)
            shutil.rmtree(self.root_directory)
