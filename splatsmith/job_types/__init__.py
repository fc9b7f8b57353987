"""The job types. Each is a module, named after the type, that defines `JOB_TYPE`.

Blender and the command line import these modules for their specs and results. They therefore
import only NumPy at module level, and everything slower inside `run_job`.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from ..core.errors import SplatsmithError

if TYPE_CHECKING:
    from ..jobs.job_type import JobType


def find_job_type(name: str) -> "JobType[Any, Any] | None":
    """Import and return the job type `name`, or return None if the library has none."""
    module_name = f"{__name__}.{name}"
    if not importlib.util.find_spec(module_name):
        return None
    return getattr(importlib.import_module(module_name), "JOB_TYPE", None)


def load_job_type(name: str) -> "JobType[Any, Any]":
    """Import and return the job type `name`. Raises SplatsmithError if the library has none."""
    if job_type := find_job_type(name):
        return job_type
    raise SplatsmithError(
        f"This Splatsmith cannot run a job of type {name!r}. "
        "Resume it in the program that created it, or update Splatsmith."
    )
