"""`splatsmith info`: what a splat file holds."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

from .. import formats
from ..core.transforms import transform_gaussians
from ..formats import packing


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="FILE", help="the splat file to describe")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run_command(arguments: argparse.Namespace) -> None:
    contents = formats.load_contents(arguments.input)
    sets = [
        transform_gaussians(part.gaussians.convert_to_sh_degree(0), part.matrix)
        for part in contents.parts
    ]
    low, high = packing.compute_bounds(np.concatenate([gaussians.means for gaussians in sets]))
    facts = {
        "format": contents.format_variant,
        "splats": sum(map(len, sets)),
        "parts": len(sets),
        "degree": max(part.gaussians.sh_degree for part in contents.parts),
        "antialiased": any(gaussians.antialiased for gaussians in sets),
        "up": formats.detect_format(arguments.input).up_axis,
        "min": (low + contents.offset).tolist(),
        "max": (high + contents.offset).tolist(),
    }
    if arguments.json:
        print(json.dumps(facts))
    else:
        for name, value in facts.items():
            print(f"{name:<12} {_format_value(value)}")
    for notice in contents.notices:
        print(notice, file=sys.stderr)


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return "  ".join(f"{part:.6g}" for part in value)
    return f"{value:,}" if isinstance(value, int) else str(value)
