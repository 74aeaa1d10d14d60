"""The network's own weights in a bundle, from which adaptation starts."""

import safetensors.torch

from fusereid.model.bundle import WEIGHTS, Bundle
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.network.part_pooling import TEMPERATURE
from fusereid_training.recipe import load_recipe


def dump_weights(network: FusedNetwork) -> bytes:
    """Matrices in 16 bits; batch-norm statistics, which can be tiny, as they are."""
    state = {name: value.half() if value.ndim > 1 else value for name, value in network.state_dict().items()}
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in state.items()})


def load_network(bundle: Bundle) -> FusedNetwork:
    settings, state = dict(bundle.manifest.network), safetensors.torch.load(bundle.read(WEIGHTS))
    # Up to version 0.5.0, refinement was switched on part of the way through, and divided its logits by √channels.
    if (switched_on := state.pop("pooling.refinement", None)) is not None and settings["refined_parts"]:
        weight, settings["refined_parts"] = state.pop("pooling.classifier.weight"), bool(switched_on)
        if switched_on:
            state["pooling.classifier.weight"] = weight.float() * TEMPERATURE / weight.shape[1] ** 0.5
    # A setting that the manifest lacks is newer than the bundle, and so was off.
    network = FusedNetwork(load_recipe("plain").changed({"network": settings}).network)
    network.load_state_dict(state)
    return network
