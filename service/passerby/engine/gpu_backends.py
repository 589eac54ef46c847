"""Opening each GPU back end. This is the one place where the service loads PyTorch and `passerby_export`."""

from importlib.util import find_spec

from passerby.errors import BackendError
from passerby.runtime.backend import Backend, BackendOptions
from passerby.runtime.bundle import GRAPHS, WEIGHTS, Bundle
from passerby.runtime.cuda import driver


def open_tensorrt(bundle: Bundle, options: BackendOptions) -> Backend:
    precision = _require(options, "float16", "gpu", "tensorrt", "torch", "triton", "onnx")
    from passerby.runtime.cuda.device import cuda_device
    from passerby.runtime.cuda.runner import Runner
    from passerby_export.tensorrt.engines import Engines

    device = cuda_device()
    engines = Engines(bundle.name, whole_graph(bundle), precision, device)
    return Runner("tensorrt", precision, engines.load, device, bundle.max_batch_pixels, engines)


def open_torch(bundle: Bundle, options: BackendOptions) -> Backend:
    precision = _require(options, "float16", "cuda", "torch", "triton", "torchvision", "timm", "safetensors")
    from passerby.runtime.cuda.device import cuda_device
    from passerby.runtime.cuda.runner import Runner
    from passerby_export.frozen import FrozenNetwork

    device = cuda_device()
    with device.lock.building:
        network = FrozenNetwork.from_bundle(bundle, precision, device.place)
    return Runner("torch-cuda", precision, network.load, device, bundle.max_batch_pixels)


def open_onnxruntime(bundle: Bundle, options: BackendOptions) -> Backend:
    precision = _require(options, "float32")
    from passerby.runtime.cuda import onnx_cuda

    onnx_cuda.require_provider()
    graph = bundle.read(GRAPHS["float32"])
    if precision == "float16":
        _require(options, precision, "gpu", "onnx")
        from passerby_export.fp16 import halve

        graph = halve(whole_graph(bundle))
    return onnx_cuda.OnnxCuda(graph, precision, bundle.external_data(graph))


def whole_graph(bundle: Bundle) -> bytes:
    """The float32 graph with its weights inside it."""
    from passerby_export.shared_weights import inline_weights

    graph = bundle.read(GRAPHS["float32"])
    external = bundle.external_data(graph)
    return inline_weights(graph, external[WEIGHTS]) if external else graph


def _require(options: BackendOptions, default: str, extra: str = "", *modules: str) -> str:
    """The precision to run in, once it is known that there is a GPU and that `modules` are installed."""
    driver.gpu_name()
    if options.precision not in ("auto", "float16", "float32"):
        raise BackendError(f"it runs in float16 or float32, not {options.precision}")
    if missing := [name for name in modules if not find_spec(name)]:
        raise BackendError(f'it needs {", ".join(missing)}: run `pip install ".[{extra}]"` in the Passerby checkout')
    return default if options.precision == "auto" else options.precision
