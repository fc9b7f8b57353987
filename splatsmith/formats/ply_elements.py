"""The PLY container, shared by the plain and the compressed splat formats."""

import io
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import plyfile
from numpy.typing import DTypeLike

from .file_contents import EXCESS_DATA_MESSAGE, TRUNCATED_MESSAGE, FormatError

_MAX_HEADER_BYTES = 1 << 20
_HEADER_PATTERN = re.compile(
    rb"\s*ply[ \t]*(\r?\n).*?^[ \t]*end_header[ \t]*\r?\n", re.DOTALL | re.MULTILINE
)
_ANTIALIASED_BY_COMMENT = {
    "splatrendermode:mip": True,
    "splatrendermode:default": False,
    "splatrendermode:2dgs": False,
    "postshot.anti_aliasing=1": True,
    "postshot.anti_aliasing=0": False,
}


class PlyFile:
    """A parsed PLY header. Elements are read on demand, after their counts are validated."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            leading_bytes = stream.read(_MAX_HEADER_BYTES)
        match = _HEADER_PATTERN.match(leading_bytes)
        if not match:
            raise FormatError(
                TRUNCATED_MESSAGE if leading_bytes.startswith(b"ply") else "is not a PLY file"
            )
        self._data_offset = match.end()
        lines = match[0].decode("ascii", "ignore").lower().strip().splitlines()
        try:
            # plyfile's public API would read every row in Python before the counts are validated.
            header = plyfile.PlyData._parse_header(
                io.StringIO("".join(f"{line.strip()}\n" for line in lines if line.strip()))
            )
        except plyfile.PlyParseError as error:
            raise FormatError(f"has a malformed header ({error})") from error
        self._header = header
        self.elements = {element.name: element for element in header}
        comments = [*header.comments, *(text for element in header for text in element.comments)]
        self.comments = ["".join(comment.split()) for comment in comments]

    @property
    def antialiased(self) -> bool:
        """The value of the last Brush or Postshot antialiasing comment; False if there is none."""
        flags = [
            _ANTIALIASED_BY_COMMENT[comment]
            for comment in self.comments
            if comment in _ANTIALIASED_BY_COMMENT
        ]
        return bool(flags) and flags[-1]

    def get_property_names(self, element_name: str) -> list[str]:
        properties = self.elements[element_name].properties if element_name in self.elements else ()
        return [entry.name for entry in properties]

    def read_element(self, element_name: str) -> np.ndarray:
        """Return an element as a structured array, memory-mapped if the file is binary."""
        element = self.elements[element_name]
        preceding_elements = list(self.elements.values())[: list(self.elements).index(element_name)]
        if any(self._has_list_properties(entry) for entry in (*preceding_elements, element)):
            raise FormatError(
                f"has list properties in or before its {element_name} element, which is not "
                "supported"
            )
        if self._header.text:
            return self._read_ascii_element(
                element, sum(entry.count for entry in preceding_elements)
            )
        data_size = self.path.stat().st_size - self._data_offset
        if self._compute_byte_size([*preceding_elements, element]) > data_size:
            raise FormatError(TRUNCATED_MESSAGE)
        dtype = element.dtype(self._header.byte_order)
        has_fixed_size = not any(map(self._has_list_properties, self._header))
        if has_fixed_size and data_size - self._compute_byte_size(self._header) >= max(
            dtype.itemsize, 3
        ):
            raise FormatError(EXCESS_DATA_MESSAGE)
        offset = self._data_offset + self._compute_byte_size(preceding_elements)
        return np.asarray(np.memmap(self.path, dtype, "r", offset, element.count))

    def _read_ascii_element(
        self, element: plyfile.PlyElement, skipped_row_count: int
    ) -> np.ndarray:
        with self.path.open("rb") as stream:
            stream.seek(self._data_offset)
            # Counting lines is much faster than parsing them, so validate the count first.
            line_count = sum(not line.isspace() for line in stream)
            expected_count = sum(entry.count for entry in self._header)
            if line_count != expected_count:
                raise FormatError(
                    TRUNCATED_MESSAGE if line_count < expected_count else EXCESS_DATA_MESSAGE
                )
            stream.seek(self._data_offset)
            lines = (line for line in stream if not line.isspace())
            element_lines = islice(lines, skipped_row_count, skipped_row_count + element.count)
            return np.loadtxt(element_lines, element.dtype(), ndmin=1)

    @staticmethod
    def _has_list_properties(element: plyfile.PlyElement) -> bool:
        return bool(element.count and element.dtype().hasobject)

    @staticmethod
    def _compute_byte_size(elements: Iterable[plyfile.PlyElement]) -> int:
        return sum(element.count * element.dtype().itemsize for element in elements)


def extract_columns(
    rows: np.ndarray, property_names: list[str], dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Return the properties as an array (N, len(property_names)); a view if the layout allows."""
    # Importing numpy.lib.recfunctions takes longer than reading a small file.
    if rows.flags.c_contiguous and rows.dtype == np.dtype(
        [(name, dtype) for name in property_names]
    ):
        return rows.view(dtype).reshape(len(rows), len(property_names))
    return np.array([rows[name] for name in property_names], dtype).T


def build_header(elements: dict[str, tuple[int, str, list[str]]], antialiased: bool) -> bytes:
    """Build a binary header. `elements` maps a name to (count, property type, property names)."""
    ply_elements = [
        plyfile.PlyElement(
            name,
            [plyfile.PlyProperty(property_name, property_type) for property_name in names],
            count,
        )
        for name, (count, property_type, names) in elements.items()
    ]
    comments = ["Generated by Splatsmith", *(["SplatRenderMode: mip"] if antialiased else [])]
    return f"{plyfile.PlyData(ply_elements, byte_order='<', comments=comments).header}\n".encode()


def list_sh_rest_properties(coefficient_count: int) -> list[str]:
    """List the f_rest properties for `coefficient_count` coefficients per colour channel.

    They are channel-major: all red coefficients, then green, then blue.
    """
    return [f"f_rest_{index}" for index in range(3 * coefficient_count)]


def copy_sh_rest_interleaved(sh_rest: np.ndarray, sh: np.ndarray) -> None:
    """Copy channel-major `sh_rest` (N, 3, K) into `sh[:, 1:]`, where `sh` is (N, ≤ K + 1, 3)."""
    for channel in range(3):
        sh[:, 1:, channel] = sh_rest[:, channel, : sh.shape[1] - 1]


def infer_sh_degree(property_names: list[str]) -> int:
    """Return the SH degree, 0 to 4, that has exactly the f_rest properties in `property_names`."""
    sh_rest_properties = {name for name in property_names if name.startswith("f_rest_")}
    for sh_degree in range(5):
        if sh_rest_properties == set(list_sh_rest_properties((sh_degree + 1) ** 2 - 1)):
            return sh_degree
    raise FormatError(
        f"has {len(sh_rest_properties)} f_rest properties, which matches no SH degree (expected 0, "
        "9, 24, 45 or 72)"
    )
