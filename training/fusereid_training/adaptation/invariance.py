"""The paper's method: labelled source crops and unlabelled target crops, trained on together."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusereid.errors import FusereidError
from fusereid.features import Integers
from fusereid.imaging import Pixels
from fusereid_training import distributed
from fusereid_training.adaptation.memory import Memory, invariance_loss, nearest_slots
from fusereid_training.adaptation.stargan import Generator
from fusereid_training.data.augmentation import augment
from fusereid_training.losses import identity_loss
from fusereid_training.supervised import Supervised
from fusereid_training.trainer import Task


class Invariance(Task):
    """Exemplar, neighbourhood and camera invariance, over one bank for the FC-4096 head and one for each part."""

    cameras: Tensor
    queue: Tensor
    taken: Tensor

    def __init__(self, source: Supervised, pixels: Pixels, cameras: Integers, styles: Generator | None) -> None:
        super().__init__()
        self.network, self.source, self.pixels, self.styles = source.network, source, pixels, styles
        self.settings = settings = source.recipe.invariance
        shape = self.network.settings
        megabytes = 4 * len(pixels) * (settings.head + shape.parts * shape.dimensions) / 2**20
        if settings.memory and megabytes > settings.memory_megabytes:
            raise FusereidError(
                f"the memory of {len(pixels):,} target crops would take {megabytes:,.0f} MB; "
                "raise invariance.memory_megabytes, or use fewer crops"
            )
        self.head = nn.Sequential(
            nn.Linear(self.network.width, settings.head, bias=False), nn.BatchNorm1d(settings.head)
        )
        self.identities = nn.Parameter(0.01 * torch.randn(1, source.loss.identities.shape[1], settings.head))
        slots = len(pixels) if settings.memory else 0
        self.memories = nn.ModuleList([Memory(torch.zeros(1, slots, settings.head))])
        if shape.parts:
            self.memories.append(Memory(torch.zeros(shape.parts, slots, shape.dimensions)))
        self.register_buffer("cameras", torch.from_numpy(cameras))
        self.register_buffer("queue", torch.arange(len(pixels)))
        self.register_buffer("taken", torch.tensor(len(pixels)))

    def losses(self, progress: float) -> dict[str, Tensor]:
        settings, recipe = self.settings, self.source.recipe
        outputs, people = self.source.run_batch(progress)
        losses = self.source.loss.forward(self.network, outputs, people)
        losses["head"] = identity_loss(self.head(outputs.descriptor)[:, None], self.identities, people, recipe.loss)
        losses = {name: (1 - settings.target_share) * loss for name, loss in losses.items()}

        own = rows = self._next_rows(recipe.schedule.batch)
        real = torch.from_numpy(self.pixels[rows.cpu().numpy()]).to(rows.device)
        features = self._features(augment(self._restyle(real, self.cameras[rows]), recipe.augmentation))
        self._batch = rows, features
        memories, cameras = list(self.memories), self.cameras
        if not settings.memory:  # The slots are then the batch's own real crops.
            with torch.no_grad():
                memories = [Memory(functional.normalize(each, dim=-1).transpose(0, 1)) for each in self._features(real)]
            own, cameras = torch.arange(len(rows), device=rows.device), cameras[rows]
        cosines = [memory(each) for memory, each in zip(memories, features, strict=True)]
        k = settings.neighbours if progress >= settings.neighbours_from else 0
        neighbours = nearest_slots(cosines[0][0], own, cameras, k)
        for name, each in zip(("invariance", "part invariance"), cosines, strict=False):
            losses[name] = settings.target_share * invariance_loss(each, own, neighbours, settings.temperature)
        return losses

    def after_step(self, progress: float) -> None:
        if self.settings.memory:
            rows, features = self._batch
            for memory, each in zip(self.memories, features, strict=True):
                assert isinstance(memory, Memory)
                memory.remember(rows, each, self.settings.keep * progress)

    def _features(self, pixels: Tensor) -> list[Tensor]:
        outputs = self.network(pixels, fast=True)
        return [self.head(outputs.descriptor)[:, None], outputs.parts][: len(self.memories)]

    def _next_rows(self, count: int) -> Tensor:
        """Each crop once in every pass, so that no slot goes stale."""
        processes = distributed.processes()
        count = min(count, len(self.queue) // processes) * processes
        if self.taken + count > len(self.queue):
            self.queue.copy_(distributed.from_leader(torch.randperm(len(self.queue))))
            self.taken.zero_()
        self.taken += count
        return self.queue[int(self.taken) - count + distributed.rank() : int(self.taken) : processes]

    def _restyle(self, pixels: Tensor, cameras: Tensor) -> Tensor:
        """Each crop in a random camera's style, or as it is when its own camera is drawn."""
        if self.styles is None:
            return pixels
        drawn = torch.randint_like(cameras, self.styles.styles.num_embeddings)
        return torch.where((drawn == cameras)[:, None, None, None], pixels, self.styles.redraw(pixels, drawn))
