"""Watches the memory traffic of Triton's interpreter for what would go wrong on a GPU.

The interpreter runs one lane after another, so it never shows a race. This assumes the worst instead: that any
two accesses come from different threads unless a barrier of their own program lies between them.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from triton.runtime.interpreter import interpreter_builder as builder

from passerby_export.kernels import ops


class Watch:
    def __init__(self, inputs, outputs):
        self.inputs = {address for tensor in inputs for address in _addresses(tensor)}
        self.outputs = {address for tensor in outputs for address in _addresses(tensor)}
        self.written = {}
        self.barriers = 0

    def barrier(self):
        self.barriers += 1

    def load(self, addresses):
        for address in set(addresses) - self.inputs:
            assert address in self.outputs, "a load is out of bounds"
            assert address in self.written, "a load of memory that nothing wrote"
            program, barriers = self.written[address]
            assert program == builder.grid_idx, "a load of what another program wrote"
            assert barriers < self.barriers, "no barrier lies between a store and a load"

    def store(self, addresses):
        for address in addresses:
            assert address in self.outputs, "a store is out of bounds"
            assert address not in self.written, "an address is written twice"
            self.written[address] = (builder.grid_idx, self.barriers)


def check(launch, inputs, results, barriers=True):
    """Run a launch under watch. Its first `results` outputs must be written in full."""
    outputs = ops.allocate(launch, inputs[0])
    watch = Watch(inputs, outputs)
    unused = len(launch.kernel.arg_names) - sum(map(len, (inputs, launch.scalars, outputs, launch.constants)))
    with (
        _spying("create_masked_load", lambda pointers, mask, *_: watch.load(_active(pointers, mask))),
        _spying("create_masked_store", lambda pointers, _, mask, *__: watch.store(_active(pointers, mask))),
        patch.object(builder, "create_barrier", watch.barrier if barriers else lambda: None),
    ):
        launch.kernel[launch.grid](*inputs, *inputs[:1] * unused, *launch.scalars, *outputs, **launch.constants)
    return all(address in watch.written for tensor in outputs[:results] for address in _addresses(tensor))


@contextmanager
def _spying(name, spy):
    real = getattr(builder, name)

    def spied(*arguments, **keywords):
        spy(*arguments)
        return real(*arguments, **keywords)

    with patch.object(builder, name, spied):
        yield


def _active(pointers, mask):
    return pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].tolist()


def _addresses(tensor):
    return range(tensor.data_ptr(), tensor.data_ptr() + 4 * tensor.numel(), 4)
