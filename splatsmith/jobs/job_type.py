"""The definition of a job type: its spec, its result, its outputs and the function that runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import SplatsmithError
from .context import JobContext, JobSummary
from .directory import Job
from .serialization import deserialize_record, serialize_record
from .status import JobStatus

if TYPE_CHECKING:  # It imports NumPy, whose absence a job must be able to report.
    from .outputs import JobOutput


@dataclass(frozen=True)
class JobType[Spec, Result]:
    """`Spec` and `Result` are frozen dataclasses that `serialize_record` can store.

    The spec is stored as "parameters" in job.json, and the result as the "summary" of the final
    event. Inputs that are too large for JSON are files in the job directory.
    """

    name: str  # Stored as "kind" in job.json.
    spec_class: type[Spec]
    result_class: type[Result]
    run_job: Callable[[JobContext, Spec], Result]  # Called again, from the top, on each resume.
    outputs: tuple["JobOutput", ...] = ()  # `-o` sets the path of the first.
    # What `splatsmith resume` prints before the output path.
    format_result: Callable[[Result], str] = lambda _: "The job has finished."

    def create_job(self, job_directory: Path, title: str, spec: Spec) -> Job:
        """Create a job of this type in a new or empty directory."""
        return Job.create_in_directory(job_directory, self.name, title, serialize_record(spec))

    def read_spec(self, job: Job) -> Spec:
        try:
            return deserialize_record(self.spec_class, job.parameters, strict=True)
        except TypeError as error:
            raise SplatsmithError(
                f"The job in {job.directory} has parameters that this Splatsmith does not support "
                f"({error}). Update Splatsmith to run it."
            ) from None

    def parse_result(self, summary: JobSummary) -> Result:
        return deserialize_record(self.result_class, summary)

    def read_result(self, job: Job) -> Result:
        """Return the result of a finished job."""
        return self.parse_result(JobStatus.read_from_job(job).summary)

    def run_from_directory(self, job_context: JobContext) -> JobSummary:
        """Run the job with its stored spec. This is the job function for `execute_job`."""
        return serialize_record(self.run_job(job_context, self.read_spec(job_context.job)))
