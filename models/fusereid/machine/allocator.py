"""Tuning glibc's malloc. Other C libraries are left alone."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """For training, where each step frees and allocates the same large tensors: it spares the page faults."""
    _tune(_MMAP_THRESHOLD, 2**30)
    _tune(_TRIM_THRESHOLD, 2**31 - 1)


def share_one_heap() -> None:
    """For a server: with an arena for each of its many threads, every arena creeps up to its own peak."""
    _tune(_ARENA_MAX, 1)


def _tune(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
