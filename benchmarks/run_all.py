"""Times the operators and commands on a small input and on a tenfold input, with peak memory.

    python3 dev.py bench [GROUP ...] [--only small|large] [--times N] [--profile DIRECTORY]

It generates its inputs, and prints a Markdown table. Memory is read from Linux's /proc.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
ROOT = BENCHMARKS_DIRECTORY.parent
BLENDER_PYTHON, TRAINER_PYTHON = sys.executable, os.environ.get("SPLATSMITH_PYTHON", "")
# Group name -> (interpreter, module in `timings`, inputs). The module defines benchmark_<group>,
# and `timings.inputs` defines write_<input>.
GROUPS = {
    "floors": (TRAINER_PYTHON, "lower_bounds", ("splats",)),
    "enabling": (BLENDER_PYTHON, "blender_support", ()),
    "files": (BLENDER_PYTHON, "splat_objects", ("splats", "points")),
    "editing": (BLENDER_PYTHON, "splat_objects", ("splats",)),
    "rendering": (BLENDER_PYTHON, "rendering", ("splats",)),
    "viewport": (BLENDER_PYTHON, "rendering", ("splats",)),
    "captures": (BLENDER_PYTHON, "capture_operators", ("survey",)),
    "views": (BLENDER_PYTHON, "capture_operators", ()),
    "solving": (BLENDER_PYTHON, "capture_operators", ("walk",)),
    "jobs": (BLENDER_PYTHON, "job_operators", ("many_photos", "few_splats", "splats")),
    "training": (TRAINER_PYTHON, "optimization", ("large_photos",)),
    "pruning": (TRAINER_PYTHON, "optimization", ("few_splats",)),
    "commands": (TRAINER_PYTHON, "commands", ("splats", "few_splats", "many_photos")),
}


def run_in_subprocess(
    python: str,
    module_name: str,
    function_name: str,
    scale: int,
    work_directory: Path,
    profile_directory: str = "",
) -> None:
    """Run a function in a new process, so that no group inherits another's memory or caches."""
    environment = {
        "PYTHONPATH": os.pathsep.join(
            map(str, (BENCHMARKS_DIRECTORY, ROOT, ROOT / "tests", ROOT / "tests/addon"))
        ),
        "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode cached.
        "BLENDER_USER_RESOURCES": str(work_directory.parent / "profile"),
        "SPLATSMITH_DATA": str(work_directory / "data" / function_name),
        "BENCH_SCALE": str(scale),
        "BENCH_PROFILE": profile_directory,
    }
    script = f"from timings.{module_name} import {function_name}; {function_name}()"
    command = [python, "-c", script]
    work_directory.mkdir(exist_ok=True)
    process = subprocess.run(
        command, cwd=work_directory, env=os.environ | environment, capture_output=True
    )
    if process.returncode:
        raise RuntimeError(
            f"{function_name} failed:\n{process.stderr.decode(errors='replace')[-3000:]}"
        )


def measure_group(
    group: str, scale: int, work_directory: Path, profile_directory: str
) -> dict[str, dict]:
    python, module, inputs = GROUPS[group]
    for name in inputs:
        if not any(work_directory.glob(f"{name}*")):
            run_in_subprocess(TRAINER_PYTHON, "inputs", f"write_{name}", scale, work_directory)
    rows_path = work_directory / "rows.jsonl"
    rows_path.unlink(missing_ok=True)
    run_in_subprocess(
        python, module, f"benchmark_{group}", scale, work_directory, profile_directory
    )
    rows = [json.loads(line) for line in rows_path.read_text().splitlines()]
    return {row["what"]: row for row in rows}


def format_duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_rows(group: str, small_rows: dict[str, dict], large_rows: dict[str, dict]) -> None:
    if not (rows := small_rows | large_rows):
        return
    print(f"| **{group}**: {next(iter(rows.values()))['input']} | | | | | |")
    for label in rows:
        pair = small_rows.get(label), large_rows.get(label)
        times = [format_duration(row["seconds"]) if row else "" for row in pair]
        ratio = f"{pair[1]['seconds'] / pair[0]['seconds']:.1f}" if all(pair) else ""
        sizes = [f"{row['megabytes']:,.0f}" if row else "" for row in pair]
        print(f"| {' | '.join([label, *times, ratio, *sizes])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="dev.py bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of: {', '.join(GROUPS)}")
    parser.add_argument("--only", choices=("small", "large"), help="time this size alone")
    parser.add_argument("--times", type=int, default=10, help="large over small (default: 10)")
    parser.add_argument(
        "--profile", type=Path, metavar="DIRECTORY", help="save each row's cProfile"
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"There is no group {min(unknown)}. Choose from {', '.join(GROUPS)}.")
    if not TRAINER_PYTHON:
        parser.error("SPLATSMITH_PYTHON is not set. Run `python3 dev.py bench`, which sets it.")
    profile_directory, start = (
        str(options.profile.resolve()) if options.profile else "",
        time.monotonic(),
    )
    failures = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_in_subprocess(
            BLENDER_PYTHON,
            "blender_support",
            "install_addon",
            1,
            Path(temporary_directory, "small"),
        )
        run_in_subprocess(
            TRAINER_PYTHON, "optimization", "compile_kernels", 1, Path(temporary_directory, "small")
        )
        print("| what | small | large | ratio | MB, small | MB, large |\n|---|" + "--:|" * 5)
        for group in options.groups or GROUPS:
            try:
                small, large = (
                    measure_group(group, scale, Path(temporary_directory, size), profile_directory)
                    if options.only in (None, size) and (size == "small" or group != "enabling")
                    else {}
                    for size, scale in (("small", 1), ("large", options.times))
                )
            except RuntimeError as error:
                failures.append(str(error))
            else:
                print_rows(group, small, large)
    print(f"\nThe run took {time.monotonic() - start:.0f} s.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
