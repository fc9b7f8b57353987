"""A CUDA device simulator in NumPy, behind the C functions of the driver API.

It interprets the PTX that was compiled for a real GPU, so it tests the compiled kernels, their
argument packing and the host code. It models no timing, and does not execute the cubins.
"""

from .driver_library import SimulatedCudaDriver
from .memory import SimulatorFault

__all__ = ["SimulatedCudaDriver", "SimulatorFault"]
