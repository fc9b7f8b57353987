"""The trainer's Python version, requirements and pins, as the project's files declare them."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]
LOCK_FILE = "requirements-lock.toml"
PROJECT_FILES = ("pyproject.toml", ".python-version", LOCK_FILE)
TRAINER_EXTRAS = ("solve", "cuda", "gsplat")


@dataclass(frozen=True)
class Dependencies:
    python_version: str  # Major and minor, such as "3.14".
    requirements: dict[str, list[str]]  # Under "base" and under the name of each extra.
    pins: dict[str, list[str]]  # Under the name of each environment in the lock file.

    def get_requirements(self, groups: Iterable[str], cuda_major: int = 13) -> list[str]:
        """Return the requirements of `groups`, with numba-cuda's compiler for `cuda_major`."""
        entries = (entry for group in groups for entry in self.requirements[group])
        return [re.sub(r"\[cu\d+\]", f"[cu{cuda_major}]", entry) for entry in entries]

    def get_trainer_pins(self, cuda_major: int = 13) -> list[str]:
        return self.pins["trainer-cuda12" if cuda_major == 12 else "trainer"]


@cache
def read_dependencies(project_directory: Path = PROJECT_DIRECTORY) -> Dependencies:
    """Read `PROJECT_FILES` from a clone or from the installed add-on."""
    pyproject, python_version, lock = (
        (project_directory / name).read_text(encoding="utf-8") for name in PROJECT_FILES
    )
    project = tomllib.loads(pyproject)["project"]
    requirements = {"base": project["dependencies"], **project["optional-dependencies"]}
    requirements = {
        group: [entry for entry in entries if parse_package_name(entry) != project["name"]]
        for group, entries in requirements.items()
    }
    return Dependencies(python_version.strip(), requirements, tomllib.loads(lock))


def parse_package_name(requirement: str) -> str:
    """Return the normalised name (PEP 503) at the start of a requirement or a pin."""
    name = re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def depends_on_torch_build(requirement: str) -> bool:
    """Return whether each CUDA build of torch dictates its own version of this package."""
    pattern = r"torch|triton|cuda-toolkit|cuda-bindings|nvidia-.+"
    return re.fullmatch(pattern, parse_package_name(requirement)) is not None
