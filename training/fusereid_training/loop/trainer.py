"""The one training loop: optimiser, schedule, checkpoints and the stop on NaN."""

import statistics
import time
from collections import deque

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fusereid.errors import FusereidError
from fusereid.terminal.console import console, progress_bar
from fusereid_training.loop import distributed
from fusereid_training.loop.checkpoint import Checkpoints
from fusereid_training.loop.clock import Clock
from fusereid_training.loop.muon import Muon
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import ScheduleSettings

CHECKPOINT_SECONDS = 60.0
History = list[dict[str, float]]
"""For each step, its progress and its losses."""


class Task(nn.Module):
    """What is being learnt. Its state, network included, is what a checkpoint holds."""

    network: FusedNetwork

    def losses(self, progress: float) -> dict[str, Tensor]:
        """Draw a batch and return its losses by name. `progress` runs from 0 to 1."""
        raise NotImplementedError

    def forward(self, progress: float) -> dict[str, Tensor]:
        return self.losses(progress)

    def after_step(self, progress: float) -> None:
        """Update whatever is not learnt by gradient."""


def fit(task: Task, schedule: ScheduleSettings, crops: int, clock: Clock, checkpoints: Checkpoints) -> History:
    steps_per_epoch = crops / schedule.batch / distributed.processes()
    steps = max(1, round(steps_per_epoch * (schedule.epochs if clock.minutes is None else schedule.most_epochs)))
    optimisers = _optimisers(task, schedule)
    history, epochs_done = _resume(task, optimisers, clock, checkpoints)
    progress = history[-1]["progress"] if history else 0.0
    if clock.minutes is None:  # The run may have been given more epochs since.
        progress = round(epochs_done * steps_per_epoch) / steps
    if progress > 1:
        raise FusereidError(f"the run in {checkpoints.folder} has had {epochs_done:.1f} epochs already; ask for more")
    if history:
        console.print(f"Resuming at {progress:.0%}, step {len(history):,}")
    if not distributed.leads():  # Each process draws batches of its own.
        torch.manual_seed(int(torch.randint(2**31, ())) + distributed.rank())
    runner = distributed.wrapped(task)
    recent: deque[float] = deque(maxlen=51)
    saved = before = time.monotonic()
    with progress_bar() as bar:
        line = bar.add_task("Training", total=1)
        while progress < 1:
            losses = _step(task.train(), runner, optimisers, progress, learning_rate(schedule, progress))
            now = time.monotonic()
            recent.append(now - before)
            progress = distributed.from_leader(clock.advance(progress, steps, now - before, statistics.median(recent)))
            before, epochs_done = now, epochs_done + 1 / steps_per_epoch
            history.append({"progress": progress, **losses})
            bar.update(line, completed=progress, description=f"Training, loss {sum(losses.values()):.2f}")
            if distributed.leads() and (now - saved >= CHECKPOINT_SECONDS or progress >= 1):
                state = {
                    "task": task.state_dict(),
                    "optimisers": [each.state_dict() for each in optimisers],
                    "history": history,
                    "epochs": epochs_done,
                }
                checkpoints.save({**state, "random": torch.get_rng_state(), "seconds": clock.elapsed})
                saved = now
                summary = ", ".join(f"{name} {value:.2f}" for name, value in losses.items())
                console.print(f"{progress:4.0%} at step {len(history):,}: {summary}")
    task.eval()
    return history


def learning_rate(schedule: ScheduleSettings, progress: float) -> float:
    falling = (1 - progress) / min(schedule.decay, 1 - schedule.warm_up)
    return schedule.learning_rate * max(0.02, min(progress / schedule.warm_up, 1, falling))


def _optimisers(task: Task, schedule: ScheduleSettings) -> list[Optimizer]:
    """Muon for the backbone's convolutions, and AdamW for the rest."""
    groups: dict[tuple[bool, bool], list[Tensor]] = {}
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            groups.setdefault((name.startswith("network.backbone."), parameter.ndim > 1), []).append(parameter)
    convolutions = groups.pop((True, True))
    rest = [
        {"params": group, "pace": 1 if old else schedule.head_rate, "weight_decay": schedule.weight_decay * matrix}
        for (old, matrix), group in groups.items()
    ]
    return [Muon(convolutions, schedule.weight_decay), torch.optim.AdamW(rest, betas=(0.9, 0.99), fused=True)]


def _step(task: Task, runner: nn.Module, optimisers: list[Optimizer], progress: float, rate: float) -> dict[str, float]:
    losses: dict[str, Tensor] = runner(progress)
    values = torch.stack(list(losses.values()))
    if not values.isfinite().all():
        names = ", ".join(name for name, value in losses.items() if not value.isfinite())
        raise FusereidError(f"stopped at {progress:.0%}: a loss is NaN or infinite ({names}); lower learning_rate")
    values.sum().backward()
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = rate * group["pace"]
        optimiser.step()
        optimiser.zero_grad()
    distributed.average_statistics(task)
    task.after_step(progress)
    return dict(zip(losses, values.tolist(), strict=True))


def _resume(task: Task, optimisers: list[Optimizer], clock: Clock, checkpoints: Checkpoints) -> tuple[History, float]:
    """The history so far, and how many epochs it makes."""
    state = distributed.from_leader(checkpoints.load() if distributed.leads() else None)
    if state is None:
        return [], 0
    task.load_state_dict(state["task"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    torch.set_rng_state(state["random"])
    clock.carry_over(state["seconds"])
    return state["history"], state["epochs"]
