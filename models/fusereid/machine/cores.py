"""How many threads are worth running."""

import math
import os
import sys
from pathlib import Path

from threadpoolctl import ThreadpoolController

_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""Where cgroup versions 2 and 1 give a container's CPU time and its period."""


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or its container's CPU quota if that is less."""
    cores = os.process_cpu_count() or 1
    for names in _QUOTA_FILES:
        if (cgroup / names[0]).exists():
            quota, period = (word for name in names for word in (cgroup / name).read_text().split())
            if quota.isdigit():
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def give_way(niceness: int = 10) -> None:
    """For work that can wait: this thread, and those that it starts, get less of a core that others want."""
    if sys.platform == "linux":  # Elsewhere it would slow the whole process.
        os.nice(niceness)


def one_blas_thread() -> None:
    """For work that is already spread over the cores: NumPy's own threads would spin against it."""
    ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1)
