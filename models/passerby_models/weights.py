"""A network's weights as a bundle stores them."""

from safetensors.torch import load, save

from passerby.runtime.bundle import WEIGHTS, Bundle
from passerby_models.layers.network import Network
from passerby_models.presets import Design


def pack(network: Network) -> bytes:
    """Weight matrices in float16. Biases and statistics are few and can exceed its range, so they keep theirs."""
    tensors = network.state_dict().items()
    return save({name: (tensor.half() if tensor.ndim > 1 else tensor).contiguous() for name, tensor in tensors})


def unpack(design: Design, data: bytes) -> Network:
    network = design.build()
    network.load_state_dict(load(data))
    return network.eval()


def from_bundle(bundle: Bundle) -> Network:
    """The network that the bundle's graphs were exported from."""
    return unpack(Design.from_dict(bundle.design), bundle.read(WEIGHTS))
