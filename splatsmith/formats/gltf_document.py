"""The glTF containers (.glb and .gltf), their buffers and their accessors."""

import base64
import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..core import atomic_files, parallel
from .file_contents import TRUNCATED_MESSAGE, FormatError, resolve_referenced_file

_GLB_MAGIC, _JSON_CHUNK_TYPE, _BINARY_CHUNK_TYPE = b"glTF", b"JSON", b"BIN\0"
_GLB_HEADER = struct.Struct("<4sIII4s")
_COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_ACCESSOR_TYPES = ["SCALAR", "VEC2", "VEC3", "VEC4"]
_ARRAY_BUFFER_TARGET = 34962
_CHUNK_ROW_COUNT = 1 << 16

# Returns an attribute's values (rows, width) for a row slice, as float32 or uint8.
AttributeGetter = Callable[[slice], np.ndarray]


class GltfDocument:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._buffers: dict[int, np.ndarray] = {}
        data = np.asarray(np.memmap(path, mode="r"))
        if bytes(data[:4]) == _GLB_MAGIC:
            _, version, file_size, json_length, _ = _GLB_HEADER.unpack_from(data.data)
            if version != 2:
                raise FormatError(f"is glTF version {version}; only version 2 is supported")
            if file_size > len(data):
                raise FormatError(TRUNCATED_MESSAGE)
            json_end = _GLB_HEADER.size + json_length
            json_bytes, self._binary_chunk = (
                data[_GLB_HEADER.size : json_end],
                data[json_end + 8 : file_size],
            )
        elif bytes(data[:256]).strip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            if not bytes(data[-256:]).rstrip().endswith(b"}"):
                raise FormatError(TRUNCATED_MESSAGE)
            json_bytes, self._binary_chunk = data, data[:0]
        else:
            raise FormatError("is not a glTF file")
        self.json: dict[str, Any] = json.loads(bytes(json_bytes))

    def read_accessor(self, index: int) -> tuple[np.ndarray, int]:
        """Return a view (N, width) of the stored values, and the divisor that normalises them."""
        accessor = self.json["accessors"][index]
        if "sparse" in accessor:
            raise FormatError("stores its splats in sparse accessors, which are not supported")
        view = self.json["bufferViews"][accessor["bufferView"]]
        start = view.get("byteOffset", 0)
        data = self._load_buffer(view["buffer"])[start : start + view["byteLength"]]
        dtype = np.dtype(_COMPONENT_DTYPES[accessor["componentType"]])
        element_count, width = accessor["count"], _ACCESSOR_TYPES.index(accessor["type"]) + 1
        offset, element_size = accessor.get("byteOffset", 0), width * dtype.itemsize
        stride = view.get("byteStride", element_size)
        end = offset + stride * (element_count - 1) + element_size
        if min(start, offset, stride - element_size) < 0 or end > len(data):
            raise FormatError(TRUNCATED_MESSAGE)
        values = np.ndarray(
            (element_count, width), dtype, data.data, offset, (stride, dtype.itemsize)
        )
        return values, np.iinfo(dtype).max if accessor.get("normalized") else 1

    def _load_buffer(self, index: int) -> np.ndarray:
        if index not in self._buffers:
            uri = self.json["buffers"][index].get("uri")
            if uri is None:
                data = self._binary_chunk
            elif uri.startswith("data:"):
                data = np.frombuffer(base64.b64decode(uri.partition(",")[2]), np.uint8)
            else:
                data = np.asarray(
                    np.memmap(resolve_referenced_file(self._path, unquote(uri)), mode="r")
                )
            self._buffers[index] = data
        return self._buffers[index]


def build_buffer_layout(attribute_getters: list[AttributeGetter], row_count: int) -> dict[str, Any]:
    """Build the accessors, buffer views and buffer of attributes that are stored consecutively."""
    accessors, views, offset = [], [], 0
    for index, get_attribute in enumerate(attribute_getters):
        first_row = get_attribute(slice(0, 1))
        component_fields = (
            {"componentType": 5121, "normalized": True} if first_row.dtype == np.uint8 else {}
        )
        shape_fields = {"count": row_count, "type": _ACCESSOR_TYPES[first_row.shape[1] - 1]}
        accessors.append(
            {"bufferView": index, "componentType": 5126, **component_fields, **shape_fields}
        )
        byte_length = row_count * first_row.nbytes
        views.append(
            {
                "buffer": 0,
                "byteOffset": offset,
                "byteLength": byte_length,
                "target": _ARRAY_BUFFER_TARGET,
            }
        )
        offset += byte_length
    return {"accessors": accessors, "bufferViews": views, "buffers": [{"byteLength": offset}]}


def write_document(
    path: Path, gltf: dict[str, Any], attribute_getters: list[AttributeGetter], row_count: int
) -> None:
    """Write one self-contained file: GLB, or JSON with a base64 buffer for the suffix .gltf."""
    buffer_size = gltf["buffers"][0]["byteLength"]
    data_chunks = (
        rows.ravel().data
        for get_attribute in attribute_getters
        for rows in parallel.iter_row_chunks(get_attribute, row_count, _CHUNK_ROW_COUNT)
    )
    with atomic_files.open_atomic_writer(path) as stream:
        if path.suffix.lower() == ".gltf":
            data = base64.b64encode(b"".join(data_chunks)).decode()
            gltf["buffers"][0]["uri"] = f"data:application/octet-stream;base64,{data}"
            stream.write(json.dumps(gltf).encode())
            return
        json_bytes = json.dumps(gltf, separators=(",", ":")).encode()
        json_bytes += b" " * (-len(json_bytes) % 4)
        file_size = _GLB_HEADER.size + len(json_bytes) + 8 + buffer_size
        if file_size >= 2**32:
            raise FormatError(
                f"its size, {file_size:,} bytes, exceeds the 4 GB limit of .glb. Reduce the SH "
                "degree or use another format"
            )
        stream.write(
            _GLB_HEADER.pack(_GLB_MAGIC, 2, file_size, len(json_bytes), _JSON_CHUNK_TYPE)
            + json_bytes
        )
        stream.write(struct.pack("<I4s", buffer_size, _BINARY_CHUNK_TYPE))
        stream.writelines(data_chunks)
