"""Setting torch up for the machine, with bf16 where it is faster."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch

from fusereid.machine.allocator import keep_freed_memory
from fusereid.machine.cores import usable_cores
from fusereid_training.loop import distributed


def prepare_torch(seed: int) -> torch.device:
    """Seed torch, join the other processes if torchrun started several, and return the best device."""
    distributed.join()
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # Denormal weights can make a CPU ten times slower.
    keep_freed_memory()
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16 instructions. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def fast_precision(device: torch.device, wanted: bool) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16) if wanted and has_bf16(device) else nullcontext()
