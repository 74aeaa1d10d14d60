"""The network's own weights in a bundle, from which adaptation starts."""

import safetensors.torch

from fusereid.model.bundle import WEIGHTS, Bundle
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import NetworkSettings


def dump_weights(network: FusedNetwork) -> bytes:
    """Matrices in 16 bits; batch-norm statistics, which can be tiny, as they are."""
    state = {name: value.half() if value.ndim > 1 else value for name, value in network.state_dict().items()}
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in state.items()})


def load_network(bundle: Bundle) -> FusedNetwork:
    network = FusedNetwork(NetworkSettings.model_validate(bundle.manifest.network))
    network.load_state_dict(safetensors.torch.load(bundle.read(WEIGHTS)))
    return network
