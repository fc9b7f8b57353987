"""`splatsmith train`."""

import argparse
from pathlib import Path

from .. import captures, formats
from ..core.errors import SplatsmithError
from ..formats.file_contents import PlainPointCloudError
from ..job_types import train
from ..jobs.outputs import SPLATS_OUTPUT
from .options import add_settings_options, read_settings
from .progress import open_new_job, run_job_in_terminal


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "capture", type=Path, help="a COLMAP model, a transforms file, or a directory with one"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="the file to write; its suffix selects the format",
    )
    parser.add_argument(
        "--job",
        type=Path,
        metavar="DIRECTORY",
        help="keep the job in this new directory, to resume it here or on another machine",
    )
    add_settings_options(parser, "train")


def _check_output_is_not_input(output_path: Path, capture_path: Path) -> None:
    """Refuse to overwrite the capture's own files, such as seed points; allow an earlier result."""
    capture_directory = capture_path if capture_path.is_dir() else capture_path.parent
    is_inside = output_path.resolve().is_relative_to(capture_directory.resolve())
    # A capture may be named by a subdirectory, and its points are then outside that.
    if output_path.is_file() and (is_inside or output_path.suffix.lower() == ".ply"):
        try:
            formats.read_splats(output_path)
        except SplatsmithError as error:
            if is_inside or isinstance(error, PlainPointCloudError):
                raise SplatsmithError(
                    f"{output_path.name} contains no splats, and may be one of the capture's own "
                    "files. Choose another path for -o."
                ) from None


def run_command(arguments: argparse.Namespace) -> None:
    settings, output = read_settings(arguments), arguments.output
    formats.check_output_path(output, arguments.capture)
    _check_output_is_not_input(output, arguments.capture)
    inputs = train.TrainJobInputs(captures.read_capture(arguments.capture))
    spec = train.TrainJobSpec(settings, portable=arguments.job is not None)
    inputs.validate_spec(spec)
    with open_new_job(arguments.job, train.JOB_TYPE, inputs.capture.name, spec) as job:
        inputs.save_to_job(job)
        SPLATS_OUTPUT.request_path(job, output)
        result = run_job_in_terminal(job, train.JOB_TYPE)
    print(f"{result.format_message()} Wrote {output}.")
