"""Contrast against cluster centres, camera-aware proxies (Wang et al., 2021), part centres and single crops."""

import torch
from torch import Tensor
from torch.nn import functional

from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.network.fused import Outputs
from fusereid_training.recipe import AdaptationSettings
from fusereid_training.tasks.adaptation.memory import Memory, invariance_loss, nearest_slots

HARDEST = 50
NEIGHBOURS = 6


class Proxies:
    """One round's targets. A proxy is the centre of one cluster's crops in one camera."""

    def __init__(self, labels: Labels, descriptors: Tensor, parts: Tensor, device: torch.device) -> None:
        known = torch.from_numpy(labels.people != NOBODY)
        people, cameras = torch.from_numpy(labels.people), torch.from_numpy(labels.cameras)
        pairs, proxy = torch.stack([people, cameras])[:, known].unique(dim=1, return_inverse=True)
        self.proxy_person, self.proxy_camera = pairs.to(device)
        self.proxy_of = torch.full_like(people, NOBODY).masked_scatter(known, proxy).to(device)
        self.proxies = _centres(descriptors[:, None], self.proxy_of.cpu()).to(device)
        self.centres = _centres(descriptors[:, None], people).to(device)
        self.parts = _centres(parts, people).to(device)
        self.crops, self.cameras = Memory(descriptors[None]).to(device), cameras.to(device)

    def losses(self, outputs: Outputs, rows: Tensor, settings: AdaptationSettings) -> dict[str, Tensor]:
        proxy = self.proxy_of[rows]
        person = self.proxy_person[proxy]
        descriptor = outputs.descriptor[:, None]
        logits = self.proxies(descriptor)[0] / settings.temperature
        same_person = self.proxy_person == person[:, None]
        other_camera = self.proxy_camera != self.proxy_camera[proxy, None]

        # Towards the person's proxies in every camera, and away from the nearest of other people's.
        rivals = logits.masked_fill(same_person, -torch.inf).topk(min(HARDEST, logits.shape[1])).values
        total = torch.cat([logits.masked_fill(~same_person, -torch.inf), rivals], 1).logsumexp(1)
        across = total - (logits * same_person).sum(1) / same_person.sum(1)
        part_logits = self.parts(outputs.parts) / settings.temperature
        centre_logits = self.centres(descriptor)[0] / settings.temperature
        # Where the parts point to another cluster, the label gives way to them (Cho et al., 2022).
        refined = torch.lerp(
            functional.one_hot(person, centre_logits.shape[1]).float(),
            part_logits.detach().softmax(-1).mean(0),
            settings.refinement,
        )
        cosines = self.crops(descriptor)
        neighbours = nearest_slots(cosines[0], rows, self.cameras, NEIGHBOURS)
        return {
            "invariance": settings.invariance * invariance_loss(cosines, rows, neighbours, settings.temperature),
            "across cameras": across.mean(),
            "within camera": settings.within
            * functional.cross_entropy(logits.masked_fill(other_camera, -torch.inf), proxy),
            "clusters": settings.clusters * functional.cross_entropy(centre_logits, refined),
            "parts": settings.parts
            * functional.cross_entropy(part_logits.flatten(0, 1), person.repeat(len(part_logits))),
        }

    def remember(self, outputs: Outputs, rows: Tensor, keep: float) -> None:
        proxy = self.proxy_of[rows]
        self.proxies.remember(proxy, outputs.descriptor[:, None], keep)
        self.centres.remember(self.proxy_person[proxy], outputs.descriptor[:, None], keep)
        self.crops.remember(rows, outputs.descriptor[:, None], keep)
        self.parts.remember(self.proxy_person[proxy], outputs.parts, keep)


def _centres(features: Tensor, groups: Tensor) -> Memory:
    """The crops of `NOBODY` are summed into a row that is dropped, which spares a copy of the features."""
    totals = features.new_zeros(int(groups.max()) + 2, *features.shape[1:]).index_add_(0, groups - NOBODY, features)
    return Memory(functional.normalize(totals[1:], dim=-1).transpose(0, 1).contiguous())
