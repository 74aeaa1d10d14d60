"""Contrast against cluster centres, camera-aware proxies (Wang et al., 2021) and part centres."""

import torch
from torch import Tensor
from torch.nn import functional

from fusereid_training.adaptation.memory import Memory
from fusereid_training.metrics import NOBODY, Labels
from fusereid_training.network.fused import Outputs
from fusereid_training.recipe import AdaptationSettings

HARDEST = 50


class Proxies:
    """One round's targets. A proxy is the centre of one cluster's crops in one camera."""

    def __init__(self, labels: Labels, descriptors: Tensor, parts: Tensor, device: torch.device) -> None:
        known = torch.from_numpy(labels.people != NOBODY)
        people, cameras = torch.from_numpy(labels.people), torch.from_numpy(labels.cameras)
        pairs, proxy = torch.stack([people, cameras])[:, known].unique(dim=1, return_inverse=True)
        self.proxy_person, self.proxy_camera = pairs.to(device)
        self.proxy_of = torch.full_like(people, NOBODY).masked_scatter(known, proxy).to(device)
        self.proxies = _centres(descriptors[known, None], proxy).to(device)
        self.centres = _centres(descriptors[known, None], people[known]).to(device)
        self.parts = _centres(parts[known], people[known]).to(device)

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
        return {
            "across cameras": across.mean(),
            "within camera": settings.within
            * functional.cross_entropy(logits.masked_fill(other_camera, -torch.inf), proxy),
            "clusters": settings.clusters
            * functional.cross_entropy(self.centres(descriptor)[0] / settings.temperature, person),
            "parts": settings.parts
            * functional.cross_entropy(part_logits.flatten(0, 1), person.repeat(len(part_logits))),
        }

    def remember(self, outputs: Outputs, rows: Tensor, keep: float) -> None:
        proxy = self.proxy_of[rows]
        self.proxies.remember(proxy, outputs.descriptor[:, None], keep)
        self.centres.remember(self.proxy_person[proxy], outputs.descriptor[:, None], keep)
        self.parts.remember(self.proxy_person[proxy], outputs.parts, keep)


def _centres(features: Tensor, groups: Tensor) -> Memory:
    totals = features.new_zeros(int(groups.max()) + 1, *features.shape[1:]).index_add_(0, groups, features)
    return Memory(functional.normalize(totals, dim=-1).transpose(0, 1).contiguous())
