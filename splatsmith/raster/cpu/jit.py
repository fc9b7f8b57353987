"""Numba compilation options, and the on-disk kernel cache."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba import extending
from numba.core import caching
from numba.cpython.unsafe import numbers

from ...core import harmonics, raster_constants, rotations
from .. import columns, model
from ..math import adam, projection, spherical_harmonics, ssim_loss, vectors

numba_config: Any = numba.config
# Kernels allocate nothing, so they need no reference counts.
_JIT_OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL_JIT_OPTIONS: Any = {**_JIT_OPTIONS, "no_cpython_wrapper": True}
INLINE_JIT_OPTIONS: Any = {**_INTERNAL_JIT_OPTIONS, "forceinline": True}

jit_inline: Callable[[Any], Any] = numba.njit(**INLINE_JIT_OPTIONS)
jit_function: Callable[[Any], Any] = numba.njit(**_INTERNAL_JIT_OPTIONS)
# Kernels call an intrinsic without its first argument, which a type checker cannot follow.
intrinsic: Callable[[Any], Any] = extending.intrinsic
leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros


@functools.cache
def _compute_source_digest() -> str:
    package_directory = Path(__file__).parent
    source_paths = sorted(
        [*package_directory.glob("*.py"), *package_directory.with_name("math").glob("*.py")]
    )
    source_paths += [
        Path(inspect.getfile(module))
        for module in (columns, model, harmonics, raster_constants, rotations)
    ]
    digest = hashlib.sha256(numba.__version__.encode())
    for path in source_paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class SourceDigestCacheLocator(caching.UserWideCacheLocator):
    """Keys cached kernels by a digest of all their source files.

    Numba's default locator checks only the file of the outermost function, and misses when the
    library is copied to another directory.
    """

    def get_cache_path(self) -> str:
        return str(
            platformdirs.user_cache_path("splatsmith", False) / "kernels" / _compute_source_digest()
        )

    def get_source_stamp(self) -> str:
        return _compute_source_digest()


def compile_kernel(function: Any) -> Any:
    """Decorate a kernel entry point: compiled on first use, cached on disk, run without the GIL."""
    previous_locators = numba_config.CACHE_LOCATOR_CLASSES
    numba_config.CACHE_LOCATOR_CLASSES = f"{__name__}.{SourceDigestCacheLocator.__name__}"
    try:
        return numba.njit(cache=True, nogil=True, **_JIT_OPTIONS)(function)
    except RuntimeError:  # The cache directory is not writable.
        return numba.njit(nogil=True, **_JIT_OPTIONS)(function)
    finally:
        numba_config.CACHE_LOCATOR_CLASSES = previous_locators


_MATH_FUNCTIONS: list[Any] = [
    harmonics.evaluate_sh_rest_basis,
    rotations.compute_rotation_entries,
] + [
    function
    for module in (adam, projection, spherical_harmonics, ssim_loss, vectors)
    for function in vars(module).values()
    if inspect.isfunction(function) and function.__module__ == module.__name__
]
for _math_function in _MATH_FUNCTIONS:
    extending.register_jitable(**INLINE_JIT_OPTIONS)(_math_function)
