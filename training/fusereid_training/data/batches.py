"""Identity-balanced batches: P people with K crops each."""

import numpy as np
import torch

from fusereid.model.features import Integers
from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.recipe import ScheduleSettings


class Batches:
    """Draws from torch's generator alone, so a checkpoint of that generator resumes the sequence."""

    def __init__(self, labels: Labels, settings: ScheduleSettings) -> None:
        self.settings = settings
        self.cameras = labels.cameras
        rows = np.flatnonzero(labels.people != NOBODY)
        counts = np.bincount(labels.people[rows])
        self.crops_of = np.split(rows[np.argsort(labels.people[rows], kind="stable")], counts.cumsum()[:-1])
        # Between drawing people evenly, which overfits those seen twice, and drawing crops evenly.
        self.chances = torch.from_numpy(counts).sqrt()

    def draw(self) -> Integers:
        """The rows of one batch."""
        people = torch.multinomial(self.chances, min(self.settings.people_per_batch, int(self.chances.count_nonzero())))
        return np.concatenate([self._crops(person) for person in people.tolist()])

    def _crops(self, person: int) -> Integers:
        """K crops, favouring the person's rarer cameras: matching across cameras is the job."""
        rows = self.crops_of[person]
        cameras = self.cameras[rows]
        chances = torch.from_numpy(np.bincount(cameras)[cameras]).rsqrt()
        picked = torch.multinomial(chances, min(len(rows), self.settings.crops_per_person))
        return np.resize(rows[picked.numpy()], self.settings.crops_per_person)
