"""A work-stealing thread pool that runs one kernel on all threads.

A kernel is a sequence of stages, and a stage is a set of tasks. A thread claims tasks from its own
range first, so that data stays in the same core's cache across steps, and then steals from the
other ranges. A stage ends when its tasks are finished, not when all threads reach a barrier, so a
thread that wakes late blocks no other. No result depends on which thread ran a task.
"""

import ctypes
import functools
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types

from .jit import intrinsic, jit_inline, numba_config
from .simd_memory import compute_element_address

THREAD_COUNT: int = numba_config.NUMBA_NUM_THREADS
_MAX_STAGES = 8
_COUNTER_STRIDE = 16  # One cache line per counter, to avoid false sharing.

# Each item is a kernel, its task counters and its remaining arguments.
type _WorkQueue = queue.SimpleQueue[tuple[Callable[..., object], np.ndarray, tuple[object, ...]]]

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("splatsmith_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)
_yield_thread = types.ExternalFunction("splatsmith_yield", types.int32())


@intrinsic
def _increment_atomic(_: Any, counters: Any, index: Any) -> Any:
    """Atomically increment counters[index], and return its previous value."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = compute_element_address(context, builder, signature, values)
        return builder.atomic_rmw("add", address, ir.IntType(32)(1), "acq_rel")

    return types.int32(counters, index), emit_code


@intrinsic
def _load_atomic(_: Any, counters: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = compute_element_address(context, builder, signature, values)
        return builder.load_atomic(address, "acquire", 4, typ=ir.IntType(32))

    return types.int32(counters, index), emit_code


@jit_inline
def claim_task(task_counters: np.ndarray, thread_index: int, stage: int, task_count: int) -> int:
    """Return an unclaimed task of `stage`, or wait until all are finished and return -1."""
    thread_count = task_counters.shape[1] - 1
    stage_offset = stage * (thread_count + 1) * _COUNTER_STRIDE
    for attempt in range(thread_count):
        owner = (thread_index + attempt) % thread_count
        start, end = task_count * owner // thread_count, task_count * (owner + 1) // thread_count
        if start + _load_atomic(task_counters, stage_offset + owner * _COUNTER_STRIDE) < end:
            task: int = start + _increment_atomic(
                task_counters, stage_offset + owner * _COUNTER_STRIDE
            )
            if task < end:
                return task
    while _load_atomic(task_counters, stage_offset + thread_count * _COUNTER_STRIDE) < task_count:
        _yield_thread()
    return -1


@jit_inline
def finish_task(task_counters: np.ndarray, thread_index: int, stage: int, task_count: int) -> int:
    """Count one task of `stage` as finished, and return the result of `claim_task`."""
    _increment_atomic(task_counters, ((stage + 1) * task_counters.shape[1] - 1) * _COUNTER_STRIDE)
    next_task: int = claim_task(task_counters, thread_index, stage, task_count)
    return next_task


def _run_worker(thread_index: int, work_queue: _WorkQueue) -> None:
    while True:
        kernel, task_counters, arguments = work_queue.get()
        kernel(task_counters, thread_index, *arguments)
        del arguments


@functools.cache
def _start_workers() -> list[_WorkQueue]:
    work_queues: list[_WorkQueue] = [queue.SimpleQueue() for _ in range(THREAD_COUNT - 1)]
    for thread_index, work_queue in enumerate(work_queues, start=1):
        threading.Thread(target=_run_worker, args=(thread_index, work_queue), daemon=True).start()
    return work_queues


def run_kernel(kernel: Any, *arguments: Any) -> Any:
    """Run `kernel(task_counters, thread_index, *arguments)` on all threads.

    Returns the calling thread's result.
    """
    task_counters = np.zeros((_MAX_STAGES, THREAD_COUNT + 1, _COUNTER_STRIDE), np.int32)
    if kernel.overloads:  # The first call compiles on this thread only, so that errors raise here.
        for work_queue in _start_workers():
            work_queue.put((kernel, task_counters, arguments))
    return kernel(task_counters, 0, *arguments)
