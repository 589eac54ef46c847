"""From an ONNX graph to a serialised engine."""

import logging
from collections.abc import Sequence

import onnx
import tensorrt as trt

from passerby.errors import BackendError
from passerby_export.tensorrt.graph import plugin_nodes

log = logging.getLogger(__name__)

_WORKSPACE_BYTES = 2**30


class _Logger(trt.ILogger):
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.last_error = "it logged no error"

    def log(self, severity: trt.ILogger.Severity, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self.last_error = message
        if int(severity) <= int(trt.ILogger.Severity.WARNING):
            log.warning("TensorRT: %s", message)


LOGGER = _Logger()


def build(model: onnx.ModelProto, buckets: Sequence[int], timings: bytes = b"") -> tuple[bytes, bytes]:
    """An engine whose profile n takes exactly `buckets[n]` views, and the timings that make the next build faster."""
    builder = trt.Builder(LOGGER)
    network = builder.create_network()
    parser = trt.OnnxParser(network, LOGGER)  # It owns the weights, and so must outlive the build.
    if not parser.parse(model.SerializeToString()):
        causes = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot read the graph: {causes}")
    plugins = sum(network.get_layer(index).type == trt.LayerType.PLUGIN_V3 for index in range(network.num_layers))
    if plugins < len(plugin_nodes(model)):
        raise BackendError(f"TensorRT made {plugins} plugin layers of {len(plugin_nodes(model))}, and inlined the rest")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.max_aux_streams = 0  # The runner's lanes already overlap, and each extra stream costs memory.
    for bucket in buckets:
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            shape = (bucket, *tuple(tensor.shape)[1:])
            profile.set_shape(tensor.name, shape, shape, shape)
        config.add_optimization_profile(profile)
    cache = config.create_timing_cache(timings)
    if cache is None or not config.set_timing_cache(cache, False):
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BackendError(f"TensorRT could not build the engine: {LOGGER.last_error}")
    return bytes(engine), bytes(cache.serialize())
