"""From a checkpoint to a checked, calibrated bundle."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from passerby.cores import usable_cores
from passerby.errors import BackendError
from passerby.runtime import selfcheck
from passerby.runtime.bundle import GRAPHS, WEIGHTS, Bundle
from passerby.runtime.onnx_cpu import OnnxCpu
from passerby.vision.geometry import Geometry
from passerby.vision.picture import Pixels
from passerby.vision.views import ViewOutput
from passerby_export.assembly import Tail
from passerby_export.calibrate import fit_calibration
from passerby_export.int8 import quantise
from passerby_export.shared_weights import share_weights
from passerby_export.trunk import export_trunk
from passerby_models import weights
from passerby_models.data.crops import Crops
from passerby_models.data.labels import LabelledPicture
from passerby_models.specs import Recipe
from passerby_models.training.checkpoint import FILE_NAME, Checkpoint

log = logging.getLogger(__name__)

_MOST_CALIBRATION_PICTURES = 1000
_RANGE_PIXELS = 12_000_000
"""How many pixels of training crops set the INT8 ranges."""
_COMPARED = 10


def write_bundle(
    checkpoint: Checkpoint,
    folder: Path,
    pictures: Sequence[LabelledPicture],
    int8: bool = True,
    labelled_from: float = 0,
) -> Bundle:
    """`pictures` set the INT8 ranges and the calibration, and should not have been trained on."""
    packed = weights.pack(checkpoint.network())
    network = weights.unpack(checkpoint.design, packed)  # Every back end then runs the very same weights.
    log.info("Exporting the ONNX graph")
    trunk, tail = export_trunk(network), Tail(network)
    graph = tail.attach(trunk)
    if checkpoint.design.preset_name == "large":
        graph = share_weights(graph, packed)
    files = {WEIGHTS: packed, GRAPHS["float32"]: graph}
    served = OnnxCpu(graph, "float32", usable_cores(), {WEIGHTS: packed})
    expected = served.run(selfcheck.sample_views())
    require_equal(expected, network.run_views(selfcheck.sample_views()))

    pictures = pictures[:: -(-len(pictures) // _MOST_CALIBRATION_PICTURES)]
    if int8:
        log.info("Quantising to INT8")
        graph = tail.attach(quantise(trunk, _range_batches(pictures, checkpoint.design.preset.recipe)))
        quantised = OnnxCpu(graph, "int8", usable_cores())
        try:
            selfcheck.check(quantised.run, expected)
        except BackendError as error:
            log.warning("The INT8 graph is left out, because %s", error)
        else:
            files[GRAPHS["int8"]], served = graph, quantised
    log.info("Calibrating on %d pictures", len(pictures))
    geometry, described = checkpoint.geometry, checkpoint.design.to_dict()
    calibration = fit_calibration(served.run, pictures, labelled_from, geometry, checkpoint.source_calibration)
    usual = asdict(Geometry(merge_iou=geometry.merge_iou))  # That one follows from the preset.
    described["geometry"] = {name: value for name, value in asdict(geometry).items() if value != usual[name]}
    if (folder.parent / FILE_NAME).is_file():
        described["run_name"] = folder.parent.resolve().name
    return Bundle.write(folder, described, calibration, checkpoint.history, files)


def require_equal(graph: Sequence[ViewOutput], pytorch: Sequence[ViewOutput]) -> None:
    """Compare the best boxes of each view. Near-equal scores may swap places, so boxes are paired by position."""
    for pair in zip(graph, pytorch, strict=True):
        for one, other in (pair, pair[::-1]):
            for box, score in zip(one.xyxy[:_COMPARED], one.scores, strict=False):
                same = np.isclose(other.xyxy, box, rtol=1e-3, atol=0.05).all(1)
                if not np.isclose(other.scores[same], score, atol=1e-3).any():
                    raise BackendError(f"the ONNX graph and PyTorch disagree on the box {box} with score {score}")


def _range_batches(pictures: Sequence[LabelledPicture], recipe: Recipe) -> Iterator[Pixels]:
    crops, rng = Crops(pictures, recipe, 2**28), np.random.default_rng(0)
    area = recipe.crop_wh[0] * recipe.crop_wh[1]
    size = max(1, 640 * 480 // area)
    for _ in range(max(2, min(_RANGE_PIXELS // (size * area), len(pictures)))):
        yield np.stack([crops.draw(rng)[0] for _ in range(size)])
