"""The SPZ containers: a header and six byte streams, with one row per splat."""

import gzip
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core import atomic_files, harmonics, parallel
from .file_contents import (
    EXCESS_DATA_MESSAGE,
    TRUNCATED_MESSAGE,
    FormatError,
    check_compression_ratio,
    validate_sh_degree,
    validate_splat_count,
)

_MAGIC = b"NGSP"
_HEADER_STRUCT = struct.Struct("<4sIIBBBB")
_ANTIALIASED_FLAG, _EXTENSIONS_FLAG = 1, 2
_ZSTD_HEADER_SIZE = 32
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_MAX_EXTENSION_BYTES = 1 << 26
_DEFLATE_BLOCK_BYTES, _STRATEGY_SAMPLE_BYTES = 1 << 19, 1 << 15
_DEFLATE_STRATEGIES = (zlib.Z_RLE, zlib.Z_DEFAULT_STRATEGY)


@dataclass(frozen=True)
class SpzHeader:
    version: int
    splat_count: int
    sh_degree: int
    fraction_bits: int
    antialiased: bool
    has_extensions: bool = False

    @classmethod
    def parse_bytes(cls, data: bytes) -> "SpzHeader":
        if not data.startswith(_MAGIC):
            raise FormatError("is not an SPZ file")
        _, version, splat_count, sh_degree, fraction_bits, flags, _ = _HEADER_STRUCT.unpack_from(
            data
        )
        if version not in (2, 3, 4):
            raise FormatError(f"is SPZ version {version}; only versions 2 to 4 are supported")
        validate_sh_degree(sh_degree, [])
        antialiased, has_extensions = (
            bool(flags & _ANTIALIASED_FLAG),
            bool(flags & _EXTENSIONS_FLAG),
        )
        return cls(
            version,
            validate_splat_count(splat_count),
            sh_degree,
            fraction_bits,
            antialiased,
            has_extensions,
        )

    @property
    def stream_strides(self) -> list[int]:
        """The bytes per splat of position, opacity, colour, scale, rotation and higher-order SH."""
        sh_rest_stride = 3 * harmonics.count_coefficients(self.sh_degree) - 3
        return [9, 1, 3, 3, 3 if self.version == 2 else 4, sh_rest_stride]

    @property
    def stream_sizes(self) -> list[int]:
        return [self.splat_count * stride for stride in self.stream_strides]

    def pack_bytes(self, stream_count: int = 0) -> bytes:
        fields = (
            self.version,
            self.splat_count,
            self.sh_degree,
            self.fraction_bits,
            self.antialiased,
        )
        return _HEADER_STRUCT.pack(_MAGIC, *fields, stream_count)


def read_streams(path: Path) -> tuple[SpzHeader, list[np.ndarray], bytes]:
    """Return the header, the six uint8 streams (N, stride) and the extension records."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        is_gzip = file.read(2) == _GZIP_HEADER[:2]
        file.seek(max(file_size - 4, 0))
        uncompressed_size = int.from_bytes(file.read(), "little")
    with (gzip.open if is_gzip else open)(path, "rb") as file:
        try:
            header_bytes = file.read(_HEADER_STRUCT.size)
            header = SpzHeader.parse_bytes(header_bytes)
            total_stream_size = sum(header.stream_sizes)
            if header.version == 4:
                data, extensions = _read_zstd(header, np.memmap(path, mode="r").data)
            else:
                # gzip's trailer has the uncompressed size, so validate it before decompressing.
                extension_size = (
                    (uncompressed_size if is_gzip else file_size)
                    - _HEADER_STRUCT.size
                    - total_stream_size
                ) % 2**32
                if extension_size > (_MAX_EXTENSION_BYTES if header.has_extensions else 0):
                    raise FormatError(
                        f"is truncated, or its splat count of {header.splat_count:,} is wrong"
                    )
                check_compression_ratio(file_size, total_stream_size)
                data = [file.read(length) for length in header.stream_sizes]
                extensions = file.read(extension_size + 1)
                if len(extensions) > extension_size:
                    raise FormatError(EXCESS_DATA_MESSAGE)
        except gzip.BadGzipFile as error:
            raise FormatError("is corrupt: its gzip checksum does not match") from error
    if list(map(len, data)) != header.stream_sizes:
        raise FormatError(TRUNCATED_MESSAGE)
    streams = [np.frombuffer(part, np.uint8).reshape(header.splat_count, -1) for part in data]
    return header, streams, extensions


def _read_zstd(header: SpzHeader, data: memoryview) -> tuple[list[bytes], bytes]:
    import zstandard

    sizes = [size for size in header.stream_sizes if size]
    stream_count, table_offset = struct.unpack_from("<BI", data, _HEADER_STRUCT.size - 1)
    table = struct.unpack_from(f"<{2 * stream_count}Q", data, table_offset)
    if list(table[1::2]) != sizes:
        raise FormatError(
            f"is corrupt: its stream sizes do not match its {header.splat_count:,} splats"
        )
    frame_offsets = np.cumsum([table_offset + 16 * stream_count, *table[::2]], dtype=object)
    if frame_offsets[-1] > len(data):
        raise FormatError(TRUNCATED_MESSAGE)
    check_compression_ratio(len(data), sum(sizes))

    def decompress_stream(index: int) -> bytes:
        frame = data[frame_offsets[index] : frame_offsets[index + 1]]
        try:
            return zstandard.ZstdDecompressor().stream_reader(frame).read(sizes[index])
        except zstandard.ZstdError as error:
            raise FormatError(f"is corrupt: zstd stream {index} cannot be decompressed") from error

    streams = [*parallel.map_in_threads(decompress_stream, range(stream_count)), b""][
        : len(header.stream_sizes)
    ]
    return streams, bytes(data[_ZSTD_HEADER_SIZE:table_offset])


def write_streams(path: Path, header: SpzHeader, streams: list[np.ndarray]) -> None:
    buffers = [stream.ravel().data for stream in streams if stream.size]
    with atomic_files.open_atomic_writer(path) as file:
        file.writelines(
            (_compress_zstd if header.version == 4 else _compress_gzip)(header, buffers)
        )


def _compress_gzip(header: SpzHeader, streams: list[memoryview]) -> list[bytes]:
    """Return the parts of one gzip member, whose blocks are deflated independently in parallel."""
    blocks = [memoryview(header.pack_bytes())]
    blocks += [
        data[offset : offset + _DEFLATE_BLOCK_BYTES]
        for data in streams
        for offset in range(0, len(data), _DEFLATE_BLOCK_BYTES)
    ]

    def compress_block(block: memoryview) -> bytes:
        # On noise-like data, LZ77 matching is slower and compresses worse than run-length encoding.
        # Select the strategy on a sample.
        strategy = min(
            _DEFLATE_STRATEGIES,
            key=lambda candidate: len(_compress_deflate(block[:_STRATEGY_SAMPLE_BYTES], candidate)),
        )
        return _compress_deflate(block, strategy)

    checksum = 0
    for data_block in blocks:
        checksum = zlib.crc32(data_block, checksum)
    trailer = struct.pack("<II", checksum, sum(map(len, blocks)) % 2**32)
    final_block = zlib.compressobj(wbits=-15).flush()
    return [_GZIP_HEADER, *parallel.map_in_threads(compress_block, blocks), final_block, trailer]


def _compress_deflate(data: memoryview, strategy: int) -> bytes:
    compressor = zlib.compressobj(2, wbits=-15, memLevel=9, strategy=strategy)
    return compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)


def _compress_zstd(header: SpzHeader, streams: list[memoryview]) -> list[bytes]:
    import zstandard

    def compress_stream(data: memoryview) -> bytes:
        # Splats decoded from a palette repeat entire SH rows, which long-distance matching finds.
        long_distance_options = {
            "enable_ldm": True,
            "ldm_min_match": 16,
            "ldm_hash_rate_log": 2,
            "ldm_hash_log": 20,
        }
        options = long_distance_options if header.sh_degree and data is streams[-1] else {}
        settings = zstandard.ZstdCompressionParameters.from_level(
            6, window_log=23, write_checksum=True, **options
        )
        return zstandard.ZstdCompressor(compression_params=settings).compress(data)

    frames = list(parallel.map_in_threads(compress_stream, streams))
    table = [
        struct.pack("<QQ", len(frame), len(stream))
        for frame, stream in zip(frames, streams, strict=True)
    ]
    return [
        header.pack_bytes(len(frames)),
        struct.pack("<I12x", _ZSTD_HEADER_SIZE),
        *table,
        *frames,
    ]
