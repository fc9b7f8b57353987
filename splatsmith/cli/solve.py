"""`splatsmith solve`."""

import argparse
from pathlib import Path

from ..captures.solve import DEFAULT_FRAME_COUNT, derive_capture_name
from ..job_types import solve
from .progress import open_new_job, run_job_in_terminal


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="a directory of photos, photos, or a video",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="CAPTURE",
        help="a new or empty directory",
    )
    parser.add_argument(
        "--frames",
        type=int,
        default=DEFAULT_FRAME_COUNT,
        metavar="N",
        help="the most frames to take from a video (default %(default)s)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    spec = solve.SolveJobSpec.create_from_paths(arguments.inputs, arguments.frames)
    solve.CAPTURE_OUTPUT.check_path(arguments.output)
    with open_new_job(None, solve.JOB_TYPE, derive_capture_name(arguments.inputs), spec) as job:
        solve.CAPTURE_OUTPUT.request_path(job, arguments.output)
        result = run_job_in_terminal(job, solve.JOB_TYPE)
    print(f"{result.format_message()} Wrote {arguments.output}.")
