"""`splatsmith prune`."""

import argparse
import sys
from pathlib import Path

import numpy as np

from .. import captures, formats
from ..core import axes, goal
from ..core.errors import SplatsmithError
from ..job_types import prune
from ..jobs.context import JobContext
from ..jobs.outputs import deliver_result
from .options import add_settings_options, read_settings
from .progress import open_new_job, run_job_in_terminal


def configure_parser(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, help="a splat file in any format")
    add("-o", "--output", type=Path, required=True, help="its suffix selects the format")
    add(
        "--keep",
        default=goal.DEFAULT_GOAL,
        help="a count (50000), percentage (10%%) or minimum PSNR (35dB) (default: %(default)s)",
    )
    add_view_option = parser.add_mutually_exclusive_group().add_argument
    add_view_option("--capture", type=Path, help="learn from the photos of this capture")
    add_view_option(
        "--views",
        choices=("auto", "around", "inside"),
        default="auto",
        help="without photos: view an object from around, or a scene from inside (default: auto)",
    )
    add(
        "--protect",
        type=float,
        nargs=4,
        action="append",
        default=[],
        metavar=("X", "Y", "Z", "RADIUS"),
        help="keep more detail in this sphere, in the input's coordinates; may be repeated",
    )
    add("--report", type=Path, metavar="PNG", help="write the before and after image here")
    add(
        "--job",
        type=Path,
        metavar="DIRECTORY",
        help="keep the job and its log in this new directory",
    )
    add_settings_options(parser, "prune")


def _compute_protected_mask(means: np.ndarray, spheres: list[list[float]]) -> np.ndarray:
    protected = np.zeros(len(means), bool)
    for *centre, radius in spheres:
        inside = np.linalg.norm(means - centre, axis=1) <= radius
        if not inside.any():
            raise SplatsmithError(
                f"No splat lies within {radius:g} of {tuple(centre)}. Increase --protect's RADIUS."
            )
        protected |= inside
    return protected


def run_command(arguments: argparse.Namespace) -> None:
    source, output = arguments.input, arguments.output
    settings, pruning_goal = read_settings(arguments), goal.PruningGoal.parse_text(arguments.keep)
    formats.check_output_path(output, source)
    if arguments.report:
        if arguments.report.suffix.lower() != ".png":
            raise SplatsmithError(f"--report {arguments.report} must end in .png.")
        formats.check_path_writable(arguments.report)
    contents = formats.load_contents(source)
    for notice in contents.notices:
        print(notice, file=sys.stderr)
    splats = contents.merge_parts()
    views = captures.read_capture(arguments.capture) if arguments.capture else arguments.views
    inputs = prune.PruneJobInputs(
        splats, _compute_protected_mask(splats.means, arguments.protect), views
    )
    input_up_axis = formats.detect_format(formats.resolve_entry_file(source)).up_axis
    to_output = axes.compute_axis_conversion(input_up_axis, formats.detect_format(output).up_axis)
    spec = prune.PruneJobSpec(
        pruning_goal,
        settings,
        portable=arguments.job is not None,
        up_vector=axes.get_up_vector(input_up_axis).tolist(),
        result_transform=to_output.tolist(),
        input_bytes=formats.measure_file_size(source),
    )
    inputs.validate_spec(spec)
    with open_new_job(arguments.job, prune.JOB_TYPE, source.name, spec) as job:
        inputs.save_to_job(job)
        del inputs, splats, contents
        prune.SPLATS_OUTPUT.request_path(job, output)
        result = run_job_in_terminal(job, prune.JOB_TYPE)
        deliver_result(JobContext(job), prune.REPORT_OUTPUT, path=arguments.report)
    for row in result.format_table():
        print("{:8}{:>12}{:>12}".format(*row))
    print(f"{result.describe_evaluation_views()} Pruned on {result.device_name}. Wrote {output}.")
