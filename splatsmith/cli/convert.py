"""`splatsmith convert`: write a splat file in another format, converting its up axis."""

import argparse
import sys
from pathlib import Path

from .. import formats
from ..core import axes
from ..core.transforms import transform_gaussians
from ..formats.format_registry import STREAMED_INDEX_FILENAME
from ..job_types import stream
from .options import add_settings_options, add_up_axis_option, read_settings


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="IN", help="the splat file to read")
    parser.add_argument("output", type=Path, metavar="OUT", help="its suffix selects the format")
    add_up_axis_option(parser, "--up", "IN")
    add_up_axis_option(parser, "--output-up", "OUT")
    parser.add_argument("--spz-version", type=int, choices=(3, 4), default=3, help="default: 3")
    parser.add_argument(
        "--levels",
        type=int,
        choices=range(stream.MAX_LEVELS + 1),
        default=0,
        metavar="N",
        help=f"levels of detail in {STREAMED_INDEX_FILENAME}, each half of the last "
        "(default: automatic)",
    )
    # --degree serves every format; the others say how the levels are pruned.
    add_settings_options(parser, "prune")


def run_command(arguments: argparse.Namespace) -> None:
    source, target, settings = arguments.input, arguments.output, read_settings(arguments)
    formats.check_output_path(target, source)
    output_format = formats.detect_format(target)
    contents = formats.load_contents(source)
    for notice in contents.notices:
        print(notice, file=sys.stderr)
    gaussians = contents.merge_parts()
    gaussians = gaussians.convert_to_sh_degree(min(gaussians.sh_degree, settings.degree))
    up_axis = arguments.output_up or output_format.up_axis
    gaussians = transform_gaussians(
        gaussians,
        axes.compute_axis_conversion(
            arguments.up or formats.detect_format(source).up_axis, up_axis
        ),
    )
    if output_format.suffix == STREAMED_INDEX_FILENAME and arguments.levels != 1:
        from .progress import open_new_job, run_job_in_terminal

        spec = stream.StreamJobSpec(
            arguments.levels, axes.get_up_vector(up_axis).tolist(), settings
        )
        with open_new_job(None, stream.JOB_TYPE, source.name, spec) as job:
            stream.save_inputs(job, gaussians)
            stream.STREAMED_OUTPUT.request_path(job, target)
            del contents, gaussians
            print(run_job_in_terminal(job, stream.JOB_TYPE).format_message())
        return
    version = {"version": arguments.spz_version} if output_format.suffix == ".spz" else {}
    for notice in formats.write_splats(target, gaussians, **version):
        print(notice, file=sys.stderr)
    size = formats.format_file_size(formats.measure_file_size(target))
    print(f"Wrote {len(gaussians):,} splats to {target} ({size}).")
