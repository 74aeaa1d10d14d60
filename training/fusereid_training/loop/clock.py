"""How far along a run is, by steps or by wall-clock time."""

import time
from dataclasses import dataclass, field

EXPORT_SECONDS = 25
EXPORT_STEPS = 70
"""Export is taken to cost `EXPORT_SECONDS` and this many training steps."""


@dataclass
class Clock:
    """With `minutes`, the schedule ends early enough for the export to finish in time too."""

    minutes: float | None
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def carry_over(self, seconds: float) -> None:
        """Count the time that an interrupted run had spent."""
        self.started -= seconds

    def advance(self, progress: float, steps: int, step_seconds: float, usual_seconds: float) -> float:
        """Progress, from 0 to 1, after one more step. `steps` is the length of the run, or the most with `minutes`."""
        if self.minutes is None:
            return (round(progress * steps) + 1) / steps
        budget = 60 * self.minutes
        left = budget - min(budget / 2, EXPORT_SECONDS + EXPORT_STEPS * usual_seconds) - self.elapsed
        if left <= 0:
            return 1.0
        return min(1.0, progress + max(1 / steps, (1 - progress) * step_seconds / (step_seconds + left)))
