"""The kernel stages of `gpu.py`. The tests hold the interpreter to the references, and these hold the GPU to it."""

import ctypes
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial

import torch
import triton
from torch import Tensor

from passerby_export.kernels import ops
from passerby_export.kernels.cases import Case, cases
from passerby_export.kernels.ptx import compile_for

Lines = Iterator[tuple[bool | None, str]]
_VIEWS = 256
"""Each case is repeated to a batch of this many, so that a race has many chances to show."""


def interpret(args: Namespace) -> Lines:
    torch.save({name: case.run("cpu") for name, case in cases().items()}, args.folder / "expected.pt")
    yield True, f"the interpreter ran every case, on torch {torch.__version__} and Triton {triton.__version__}"


def compare(args: Namespace) -> Lines:
    expected = torch.load(args.folder / "expected.pt")
    device, copies = ("cpu", 1) if args.rehearse else ("cuda", _VIEWS // 2)
    for name, case in cases().items():
        crowd = case._replace(inputs=[torch.cat([tensor] * copies).to(device) for tensor in case.inputs])
        outputs = crowd.run(device)
        yield _close(outputs, [torch.cat([tensor] * copies) for tensor in expected[name]]), f"{name}: as interpreted"
        if not args.rehearse:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                replayed = crowd.run(device)
            steady = True
            for _ in range(20):
                graph.replay()
                steady &= all(map(torch.equal, replayed, outputs))
            alone = case._replace(inputs=[tensor[:1].cuda() for tensor in case.inputs])
            micros = 1000 * triton.testing.do_bench_cudagraph(partial(alone.run, device), rep=5, return_mode="median")
            yield steady, f"{name}: the same bits in 20 graph replays; {micros:.0f} us for one view"


def launch_ptx(args: Namespace) -> Lines:
    """The plugins' PTX, loaded by the driver and given its arguments in TensorRT's order."""
    expected = torch.load(args.folder / "expected.pt")
    for name in ("street", "crowd past the slots", "three levels", "H3 and H5", "fused"):
        yield _close(_launch(cases()[name])[: len(expected[name])], expected[name]), f"{name}: as interpreted"


def run_once(args: Namespace) -> Lines:
    for case in cases().values():
        case.run("cuda")
    torch.cuda.synchronize()
    yield True, "every case ran; compute-sanitizer's verdict follows"


def _launch(case: Case) -> list[Tensor]:
    launch, inputs = case.launch(), [tensor.cuda() for tensor in case.inputs]
    if case.node == "PoolRegions":
        inputs += inputs[-1:] * (4 - len(inputs))
    outputs = ops.allocate(launch, inputs[0])
    major, minor = torch.cuda.get_device_capability()
    kernel = compile_for(launch, 10 * major + minor)
    values = [
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in inputs),
        *map(ctypes.c_int32, launch.scalars),
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in outputs),
        *(ctypes.c_void_p(), ctypes.c_void_p()),
    ]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    cuda, module, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    sizes = (*(*launch.grid, 1, 1)[:3], kernel.threads, 1, 1, kernel.shared_bytes)
    torch.cuda.synchronize()
    status = (
        cuda.cuModuleLoadData(ctypes.byref(module), kernel.ptx.encode())
        or cuda.cuModuleGetFunction(ctypes.byref(function), module, kernel.name.encode())
        or cuda.cuLaunchKernel(function, *sizes, None, pointers, None)
    )
    if status:
        raise RuntimeError(f"the driver refused {kernel.name} with CUDA error {status}")
    torch.cuda.synchronize()
    return outputs


def _close(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    pairs = zip(outputs, expected, strict=True)
    return all(torch.allclose(got.cpu().double(), wanted.double(), rtol=1e-4, atol=1e-3) for got, wanted in pairs)
