"""The CUDA rasteriser: Python kernels, compiled by numba-cuda and launched by the driver API."""
