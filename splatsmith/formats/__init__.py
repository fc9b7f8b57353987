"""Splat file readers and writers, one module for each format. Blender imports them, so they use
NumPy only.

The file name's suffix selects the format. `read_splats` and `write_splats` do not transform
coordinates: each `SplatFormat` declares its `up_axis`, and `core.axes` converts between them.
"""

import importlib
import os
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.settings import MAX_SPLATS
from .file_contents import FormatError, SplatFileContents
from .format_registry import (
    FORMATS,
    STREAMED_INDEX_FILENAME,
    detect_format,
    format_file_size,
    get_display_name,
    measure_file_size,
    resolve_entry_file,
)

__all__ = [
    "FORMATS",
    "check_output_path",
    "check_path_writable",
    "detect_format",
    "format_file_size",
    "get_display_name",
    "load_contents",
    "measure_file_size",
    "read_splats",
    "resolve_entry_file",
    "write_splats",
]

# The exceptions that parsers raise on malformed input.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError)


def _import_format_module(module_name: str | None) -> ModuleType:
    try:
        return importlib.import_module(f".{module_name}", __name__)
    except ModuleNotFoundError as error:
        raise SplatsmithError(
            f"This format requires the Python module {error.name}, which is not installed."
        ) from error


def load_contents(path: str | Path) -> SplatFileContents:
    """Read a file's parts, each with its transform, and drop splats with non-finite values.

    The returned notices are complete sentences that begin with the file name.
    """
    path = resolve_entry_file(path)
    if not path.is_file():
        raise SplatsmithError(f"The splat file {path} does not exist.")
    splat_format = detect_format(path)
    try:
        if not path.stat().st_size:
            raise FormatError("is empty")
        with np.errstate(all="ignore"):
            contents: SplatFileContents = _import_format_module(
                splat_format.reader_module
            ).read_file(path)
        splat_sets = {id(part.gaussians): part.gaussians for part in contents.parts}
        splat_sets = {key: gaussians.drop_non_finite() for key, gaussians in splat_sets.items()}
        parts = [replace(part, gaussians=splat_sets[id(part.gaussians)]) for part in contents.parts]
        finite_count = sum(len(part.gaussians) for part in parts)
        if not finite_count:
            raise FormatError("contains only splats with NaN or infinite values")
    except FormatError as error:
        raise SplatsmithError(f"{path.name} {error}.") from error
    except (*_PARSE_ERRORS, RecursionError, struct.error, zlib.error) as error:
        raise SplatsmithError(
            f"{path.name} is corrupt or is not a {splat_format.label} file."
        ) from error
    except OSError as error:
        raise SplatsmithError(f"{path.name} cannot be read: {error.strerror or error}.") from error
    except MemoryError as error:
        raise SplatsmithError(f"{path.name} is too large for the available memory.") from error
    notices = list(contents.notices)
    if dropped_count := sum(len(part.gaussians) for part in contents.parts) - finite_count:
        notices.append(
            f"has splats with NaN or infinite values ({dropped_count:,}), which were skipped"
        )
    return replace(contents, parts=parts, notices=[f"{path.name} {notice}." for notice in notices])


def read_splats(path: str | Path) -> Gaussians:
    """Read all splats of a file as one set, in the file's coordinate space."""
    return load_contents(path).merge_parts()


def check_output_path(path: str | Path, source_path: str | Path | None = None) -> None:
    """Raise `SplatsmithError` if no splat file can be written at `path`, or it is `source_path`.

    Call this before any expensive work.
    """
    path = Path(path)
    if path.is_dir():
        raise SplatsmithError(f"{path} is a directory. Specify an output file name.")
    if not detect_format(path).writer_module:
        raise SplatsmithError(f"{path.name} is in a read-only format. Use the suffix .sog.")
    # A Streamed SOG is a directory of files, so its parent directory need not exist yet.
    creates_directory = (
        detect_format(path).suffix == STREAMED_INDEX_FILENAME and not path.parent.exists()
    )
    check_path_writable(path.parent if creates_directory else path, source_path)


def check_path_writable(path: Path, source_path: str | Path | None = None) -> None:
    """Perform the checks of `check_output_path` that apply to any file type."""
    if not path.parent.is_dir():
        raise SplatsmithError(f"{path.name} cannot be written: there is no folder {path.parent}.")
    if not all(os.access(entry, os.W_OK) for entry in (path.parent, path) if entry.exists()):
        raise SplatsmithError(f"{path} cannot be written: the file or its directory is read-only.")
    if (
        source_path is not None
        and path.exists()
        and resolve_entry_file(source_path).exists()
        and path.samefile(resolve_entry_file(source_path))
    ):
        raise SplatsmithError(f"{path.name} is the input file. Specify a different output path.")


def write_splats(path: str | Path, gaussians: Gaussians, **options: object) -> list[str]:
    """Write `gaussians` without transforming them. An existing file is replaced atomically.

    `options` are passed to the format's `write_file`. Returns one warning for each property that
    the format cannot store.
    """
    path = Path(path)
    check_output_path(path)
    splat_format, finite_splats = detect_format(path), gaussians.make_contiguous().drop_non_finite()
    try:
        if not 0 < len(finite_splats) <= MAX_SPLATS:
            raise FormatError(
                f"the splat count must be from 1 to {MAX_SPLATS:,}, not {len(finite_splats):,}"
            )
        with np.errstate(all="ignore"):
            warnings = (
                _import_format_module(splat_format.writer_module).write_file(
                    path, finite_splats, **options
                )
                or []
            )
    except FormatError as error:
        raise SplatsmithError(f"{path.name} was not written: {error}.") from error
    except OSError as error:
        raise SplatsmithError(f"{path.name} was not written: {error.strerror or error}.") from error
    if dropped_count := len(gaussians) - len(finite_splats):
        warnings.append(f"omits the splats with NaN or infinite values ({dropped_count:,})")
    return [f"{path.name} {warning}." for warning in warnings]
