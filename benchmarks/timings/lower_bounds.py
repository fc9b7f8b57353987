"""Lower bounds: this machine's time for the I/O and start-up that no implementation can avoid."""

import shutil
import subprocess
import sys

import numpy as np

from .measurement import INPUT_SCALE, TimingTable


def benchmark_floors() -> None:
    table = TimingTable("the PLY of 100,000 splats, 25 MB")
    with table.measure_row("Read the file into an array"):
        np.fromfile("splats.ply", np.uint8)
    with table.measure_row("Copy the file"):
        shutil.copyfile("splats.ply", "copy.ply")
    with table.measure_row("Fill 130 MB of new memory"):
        np.ones(130_000_000 * INPUT_SCALE, np.uint8)
    for module in ("numpy", "numba") if INPUT_SCALE == 1 else ():
        with table.measure_row(f"Start Python and import `{module}`"):
            subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
