"""Sorts each tile's keys by depth, in place.

Every comparator of this bitonic network puts the lower key first, so a list of any length needs
no padding. Keys are unique, so the order is deterministic.
"""

from typing import Any

from .binning import get_tile_keys
from .intrinsics import (
    allocate_shared_array,
    cuda,
    int32,
    int64,
    jit_inline,
    offset_pointer,
    sync_block,
)
from .kernel_layout import KERNELS, KernelArguments

SORT_CHUNK_SIZE = 2048  # Keys in shared memory. Only longer-distance exchanges use global memory.
_THREADS_PER_BLOCK = KERNELS["sort_tile_keys"].threads_per_block
_get_chunk_memory = allocate_shared_array("chunk", int64, SORT_CHUNK_SIZE)


@jit_inline
def _compare_exchange_keys(keys: Any, key_count: int, distance: int, mirrored: bool) -> None:
    """Compare and exchange the two halves of each run of 2·distance keys.

    With `mirrored`, the second half is traversed in reverse, as in the first stage of a merge.
    """
    partner_mask = int32(2 * distance - 1 if mirrored else distance)
    index = int32(cuda.threadIdx.x)
    low = int32(index + (index & -distance))
    while low < key_count:
        high = int32(low ^ partner_mask)
        if high < key_count:
            a, b = keys[low], keys[high]
            if a > b:
                keys[low], keys[high] = b, a
        index = int32(index + _THREADS_PER_BLOCK)
        low = int32(index + (index & -distance))
    sync_block()


@jit_inline
def _copy_keys(source: Any, target: Any, key_count: int) -> None:
    index = int32(cuda.threadIdx.x)
    while index < key_count:
        target[index] = source[index]
        index = int32(index + _THREADS_PER_BLOCK)
    sync_block()


@jit_inline
def _sort_chunk(chunk: Any, key_count: int, is_full_sort: bool) -> None:
    """Sort a chunk in shared memory, or only finish a merge that began in global memory."""
    half_run_length = int32(1 if is_full_sort else SORT_CHUNK_SIZE // 2)
    while half_run_length < SORT_CHUNK_SIZE and (half_run_length < key_count or not is_full_sort):
        distance = half_run_length
        while distance:
            _compare_exchange_keys(
                chunk, key_count, distance, is_full_sort and distance == half_run_length
            )
            distance = int32(distance >> 1)
        half_run_length = int32(half_run_length * 2)


def sort_tile_keys(arguments: KernelArguments) -> None:
    """One block per tile: sort the tile's keys in ascending order."""
    keys, key_count = get_tile_keys(arguments)
    if key_count < 2:
        return
    chunk = _get_chunk_memory()
    half_run_length = SORT_CHUNK_SIZE // 2  # Each round leaves sorted runs of twice this length.
    while half_run_length < SORT_CHUNK_SIZE or half_run_length < key_count:
        distance = half_run_length
        while distance >= SORT_CHUNK_SIZE:
            _compare_exchange_keys(keys, key_count, int32(distance), distance == half_run_length)
            distance >>= 1
        chunk_start = 0
        while chunk_start < key_count:
            chunk_length = int32(
                SORT_CHUNK_SIZE
                if chunk_start + SORT_CHUNK_SIZE < key_count
                else key_count - chunk_start
            )
            _copy_keys(offset_pointer(keys, chunk_start), chunk, chunk_length)
            _sort_chunk(chunk, chunk_length, half_run_length < SORT_CHUNK_SIZE)
            _copy_keys(chunk, offset_pointer(keys, chunk_start), chunk_length)
            chunk_start += SORT_CHUNK_SIZE
        half_run_length *= 2
