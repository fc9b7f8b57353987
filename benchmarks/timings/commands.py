"""The command line, timed from process start to exit."""

import subprocess
import sys

from .measurement import INPUT_SCALE, TimingTable

_COMMANDS = (
    "--help",
    "info splats.ply",
    "convert splats.ply to.spz",
    "render splats.ply -o to.png",
    "train many_photos -o to.ply --steps 1",
    "resume",
    "prune few_splats.ply -o to.ply --capture many_photos --steps 20",
)


def benchmark_commands() -> None:
    table = TimingTable("100,000 `splats`; 20,000 `few_splats`; 30 `many_photos` of 400×266")
    for command in _COMMANDS + (("doctor",) if INPUT_SCALE == 1 else ()):
        with table.measure_row(f"`splatsmith {command}`"):
            subprocess.run([sys.executable, "-m", "splatsmith", *command.split()], check=True)
