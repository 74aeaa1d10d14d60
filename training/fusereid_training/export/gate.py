"""Leaning a trained network's fusion towards its parts."""

import torch

from fusereid.model.imaging import Pixels
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.tasks.inference import describe_crops


def favour_parts(network: FusedNetwork, logit: float, sample: Pixels) -> None:
    """Move the gate, and standardise the new descriptor on `sample`.

    The other layers keep their statistics, which are of augmented crops and score better than those of clean ones.
    """
    if network.fusion is None or not logit:
        return
    network.fusion.favour_parts(logit)
    batches = []
    with network.neck.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0])):
        describe_crops(network, sample)
    variance, mean = torch.var_mean(torch.cat(batches), 0)
    network.neck.running_var, network.neck.running_mean = variance, mean
