"""The process of Install Trainer, Install gsplat and Remove Trainer.

The packages and their sources come from the command line, never from the job directory.
"""

import argparse
import sys
from pathlib import Path

from ..core.errors import SplatsmithError
from ..jobs.context import JobContext, JobStopped, execute_job
from ..jobs.directory import Job
from .dependencies import PROJECT_DIRECTORY
from .environment import TrainerEnvironment
from .installer import PackageSources, TrainerInstaller
from .machine import detect_machine

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("job", type=Path)
parser.add_argument("data", type=Path)
# A job's copy of the library has no lock file, so the add-on names its own directory.
parser.add_argument("--project-directory", type=Path, default=PROJECT_DIRECTORY)
parser.add_argument("--gsplat", action="store_true")
parser.add_argument("--package-index", default="")
parser.add_argument("--torch-index", default="")
parser.add_argument("--offline", action="store_true")
parser.add_argument("--remove", action="store_true")
arguments = parser.parse_args()


def install_trainer(job_context: JobContext) -> None:
    sources = PackageSources(arguments.package_index, arguments.torch_index, arguments.offline)
    environment = TrainerEnvironment(arguments.data, arguments.project_directory)
    TrainerInstaller(job_context, environment, detect_machine(), sources).install_environment(
        add_gsplat=arguments.gsplat
    )


def remove_trainer(job_context: JobContext) -> None:
    job_context.report_progress("Deleting")
    TrainerEnvironment(arguments.data).remove_environment()


try:
    execute_job(
        Job.open_directory(arguments.job), remove_trainer if arguments.remove else install_trainer
    )
except (JobStopped, SplatsmithError):
    sys.exit(1)
