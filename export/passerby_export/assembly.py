"""A trunk joined to its plugin nodes: the graph that is served."""

import copy
from functools import partial

import onnx
import torch
from onnx import TensorProto, compose, helper

from passerby_export import bodies
from passerby_export.graph import DOMAIN, Graph
from passerby_export.trunk import export_module
from passerby_models.layers.centre_decode import CentreDecode
from passerby_models.layers.centre_network import CentreNetwork
from passerby_models.layers.network import Network
from passerby_models.shdn.network import PROPOSAL_GAIN, PROPOSAL_SHIFT, Shdn


class Tail:
    """All that follows a network's trunk. It is the same at every precision."""

    def __init__(self, network: Network) -> None:
        self.graph = Graph("tail")
        self.weights: list[TensorProto] = []
        if isinstance(network, Shdn):
            results = self._regions(network)
        else:
            assert isinstance(network, CentreNetwork)
            results = self._centres(network.decoder, "limits")
        slots = network.decoder.slots
        shapes = {"boxes": [slots, 4], "scores": [slots], "count": [], "cut": [], "branches": [slots, 3]}
        self.graph.rename(dict(zip(results, shapes, strict=False)))
        self.outputs = [
            helper.make_tensor_value_info(
                name, TensorProto.INT32 if name == "count" else TensorProto.FLOAT, ["batch", *shape]
            )
            for name, shape in list(shapes.items())[: len(results)]
        ]

    def attach(self, trunk: onnx.ModelProto) -> bytes:
        model = copy.deepcopy(trunk)
        graph = model.graph
        graph.input.append(helper.make_tensor_value_info("limits", TensorProto.FLOAT, ["batch", 3]))
        graph.node.extend(self.graph.nodes)
        graph.initializer.extend(self.weights)
        del graph.output[:]
        graph.output.extend(self.outputs)
        model.functions.extend(self.graph.functions)
        model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
        onnx.checker.check_model(model)
        return model.SerializeToString()

    def _centres(self, spec: CentreDecode, limits: str) -> list[str]:
        return self.graph.plugin(
            "CentreDecode",
            partial(bodies.centre_decode, spec),
            ["maps_0", limits],
            iou=float(spec.iou),
            relative=int(spec.relative),
            peaks=int(spec.peaks),
            candidates=spec.candidates,
            slots=spec.slots,
        )

    def _regions(self, network: Shdn) -> list[str]:
        g, pool, fuse, slots = self.graph, network.pool, network.fuse, network.decoder.slots
        widened = g.Add(g.Mul("limits", PROPOSAL_GAIN), PROPOSAL_SHIFT)
        proposals, objectness, _, cut = self._centres(network.decoder, widened)
        levels = sum(1 << level for level in pool.levels)  # Bit n stands for H level n.
        (pooled,) = g.plugin(
            "PoolRegions",
            partial(bodies.pool_regions, pool),
            [proposals, *(f"maps_{number + 1}" for number in range(len(pool.levels)))],
            levels=levels,
            pool_width=pool.pool_wh[0],
            pool_height=pool.pool_wh[1],
            samples=pool.samples,
        )
        features = network.preset.width * pool.pool_wh[0] * pool.pool_wh[1]
        example = torch.zeros(2, slots, len(pool.levels), features)
        head = export_module(network.head, example, {0: torch.export.Dim("batch")}, "pooled", ["branches"])
        head = compose.add_prefix(head, "head_")
        g.nodes.extend(head.graph.node)
        g.rename({"head_pooled": pooled})
        self.weights += head.graph.initializer
        xyxy, scores, count, branches = g.plugin(
            "FuseBranches",
            partial(bodies.fuse_branches, fuse, slots),
            [proposals, objectness, "head_branches", "limits"],
            levels=levels,
            softmax=int(fuse.softmax),
            blend=int(fuse.blend),
            iou=float(fuse.iou),
        )
        return [xyxy, scores, count, cut, branches]
