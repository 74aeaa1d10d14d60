"""Running as one of several processes under torchrun. In a process by itself, each of these does nothing."""

import os
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from fusereid.terminal.console import console


def join() -> None:
    if "LOCAL_RANK" not in os.environ or distributed.is_initialized():
        return
    if gpu := torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # The others wait while the leader trains the StarGAN. If it fails, torchrun stops them.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if gpu else "gloo", timeout=timedelta(days=7))
    console.quiet = not leads()


def leave() -> None:
    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()


def processes() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if "LOCAL_RANK" in os.environ else 0


def leads() -> bool:
    """The leader alone reads checkpoints and writes files."""
    return rank() == 0


def from_leader[Value](value: Value) -> Value:
    box = [value]
    if processes() > 1:
        distributed.broadcast_object_list(box, 0)
    return box[0]


def summed(values: Tensor) -> Tensor:
    """In place."""
    if processes() > 1:
        distributed.all_reduce(values)
    return values


def gathered(batch: Tensor) -> Tensor:
    """Every process's batch, in order of rank, without gradients. They must be of one size."""
    if processes() == 1:
        return batch
    batches = [torch.empty_like(batch, memory_format=torch.contiguous_format) for _ in range(processes())]
    distributed.all_gather(batches, batch.detach().contiguous())
    return torch.cat(batches)


def wrapped(module: nn.Module) -> nn.Module:
    """Its gradients are averaged. Its buffers are not sent at every step, since they include the memory."""
    if processes() == 1:
        return module
    return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)


def average_statistics(module: nn.Module) -> None:
    """Each process's batch-norm layers have seen only its own batches."""
    if processes() > 1:
        statistics = [value for name, value in module.named_buffers() if name.endswith(("_mean", "_var"))]
        means = summed(torch.cat(statistics)) / processes()
        for value, mean in zip(statistics, means.split([len(each) for each in statistics]), strict=True):
            value.copy_(mean)
