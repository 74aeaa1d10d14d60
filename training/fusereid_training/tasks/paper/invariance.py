"""The paper's method: labelled source crops and unlabelled target crops, trained on together."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusereid.errors import FusereidError
from fusereid.model.features import Floats, Integers
from fusereid.model.imaging import Pixels
from fusereid_training.data.augmentation import augment
from fusereid_training.loop import distributed
from fusereid_training.loop.trainer import Task
from fusereid_training.tasks.adaptation.clustering import comparable
from fusereid_training.tasks.adaptation.jaccard import find_neighbours
from fusereid_training.tasks.adaptation.memory import Memory, contrast
from fusereid_training.tasks.inference import describe_crops
from fusereid_training.tasks.losses import identity_loss
from fusereid_training.tasks.paper.stargan import Generator
from fusereid_training.tasks.supervised import Supervised

EXEMPLAR, ACROSS = 0.5, 2
"""Weights of a crop's own slot and of its neighbours in other cameras, against 1 for those in its own."""
HEAD_SCALE = 0.4
"""Batch norm follows the head, so large weights change nothing but its pace. A quick head makes the memory stale."""
_NO_SLOT = -500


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
        nn.init.normal_(self.head.get_parameter("0.weight"), std=HEAD_SCALE)
        self.identities = nn.Parameter(0.01 * torch.randn(1, source.loss.identities.shape[1], settings.head))
        slots = len(pixels) if settings.memory else 0
        self.memories = nn.ModuleList([Memory(torch.zeros(1, slots, settings.head))])
        if shape.parts:
            self.memories.append(Memory(torch.zeros(shape.parts, slots, shape.dimensions)))
        self.register_buffer("cameras", torch.from_numpy(cameras))
        self.register_buffer("queue", torch.arange(len(pixels)))
        self.register_buffer("taken", torch.tensor(len(pixels)))
        self._steps_left = 0

    def losses(self, progress: float) -> dict[str, Tensor]:
        settings, recipe = self.settings, self.source.recipe
        if progress < settings.neighbours_from:
            return self.source.losses(progress)
        if settings.memory and self._steps_left <= 0:
            self._refresh()
        self._steps_left -= 1
        _, people, outputs, losses = self.source.run_batch(progress)
        head = self.head(outputs.descriptor)[:, None]
        losses["head"] = identity_loss(head, self.identities, people, recipe.loss, self.source.loss.twins)
        losses = {name: (1 - settings.target_share) * loss for name, loss in losses.items()}

        own = rows = self._next_rows(recipe.schedule.batch)
        real = torch.from_numpy(self.pixels[rows.cpu().numpy()]).to(rows.device)
        features = self._features(augment(self._restyle(real, self.cameras[rows]), recipe.augmentation).pixels)
        self._batch = rows, features
        if settings.memory:
            memories, cameras = list(self.memories), self.cameras
            near, far = (each[rows] for each in self._neighbours)
        else:  # The slots are then the batch's own real crops.
            with torch.no_grad():
                slots = [functional.normalize(each, dim=-1).transpose(0, 1) for each in self._features(real)]
            memories = [Memory(each) for each in slots]
            own, cameras = torch.arange(len(rows), device=rows.device), self.cameras[rows]
            near, far = _neighbours(slots[0][0].cpu().numpy(), cameras, settings.neighbours)
        # A softmax over all cameras would be spent on telling them apart, so the crop's own gets one to itself.
        same = cameras[own, None] == cameras
        for name, memory, each in zip(("invariance", "part invariance"), memories, features, strict=False):
            cosines = memory(each)
            within, across = cosines.masked_fill(~same, _NO_SLOT), cosines.masked_fill(same, _NO_SLOT)
            total = EXEMPLAR * contrast(within, own[:, None], settings.temperature)
            total += contrast(within, near, settings.temperature) + ACROSS * contrast(across, far, settings.temperature)
            losses[name] = settings.target_share * total
        return losses

    def after_step(self, progress: float) -> None:
        if self.settings.memory and progress >= self.settings.neighbours_from:
            rows, features = self._batch
            for memory, each in zip(self.memories, features, strict=True):
                assert isinstance(memory, Memory)
                memory.remember(rows, each, self.settings.keep * progress)

    @torch.no_grad()
    def _refresh(self) -> None:
        """Fill every slot from the real crops at one moment, and find the neighbours then.

        Slots that were written a pass apart are too unlike each other to be compared.
        """
        descriptors, parts = describe_crops(self.network, self.pixels)
        self.network.train()
        head = self.head[0](descriptors.to(self.cameras.device))
        head = functional.normalize(head.sub_(head.mean(0)).div_(head.std(0) + 1e-6), dim=-1)
        for slots, fresh in zip(self.memories.buffers(), (head[None], parts.transpose(0, 1)), strict=False):
            slots.copy_(fresh)
        vectors = comparable(descriptors.numpy(), self.cameras.cpu().numpy())
        self._neighbours = _neighbours(vectors, self.cameras, self.settings.neighbours)
        batch = self.source.recipe.schedule.batch * distributed.processes()
        self._steps_left = round(self.settings.refresh_epochs * len(self.pixels) / batch)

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


def _neighbours(vectors: Floats, cameras: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each crop's k / 3 nearest in its own camera and k in the others, or fewer where some crop has too few."""
    own, others = (torch.from_numpy(each.rows) for each in find_neighbours(vectors, cameras.cpu().numpy(), k + 1))
    far = others[:, :k][:, (others[:, :k] >= 0).all(0)]
    near = own[:, 1 : 1 + (k // 3 if far.numel() else k)]
    return torch.where(near < 0, own[:, :1], near).to(cameras.device), far.to(cameras.device)
