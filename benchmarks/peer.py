"""The peer: YOLO26n INT8 on OpenVINO, from JPEG bytes to boxes, made as fast as we know how.

It gets the same JPEG decoder as Passerby, and its scaling to 0..1 runs inside OpenVINO.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

# Importing OpenVINO's model converter sends a usage report. It is optional, so keep it out.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

SIDE = 640


class Yolo:
    def __init__(self, folder: Path, threads: int = 0) -> None:
        core = openvino.Core()
        steps = openvino.preprocess.PrePostProcessor(core.read_model(next(folder.glob("*.xml"))))
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        self.request = core.compile_model(steps.build(), "CPU", options).create_infer_request()

    def detect(self, jpeg: bytes, min_confidence: float = 0.25) -> NDArray[np.float32]:
        """(N, 5) rows of x1, y1, x2, y2, score."""
        pixels = simplejpeg.decode_jpeg(jpeg)
        scale = SIDE / max(pixels.shape[:2])
        if scale != 1:
            pixels = cv2.resize(pixels, None, fx=scale, fy=scale)
        height, width = pixels.shape[:2]
        top, left = (SIDE - height) // 2, (SIDE - width) // 2
        borders = (top, SIDE - height - top, left, SIDE - width - left)
        padded = cv2.copyMakeBorder(pixels, *borders, cv2.BORDER_CONSTANT, value=(114, 114, 114))
        rows = self.request.infer(padded[None], share_inputs=True)[0][0]
        rows = rows[(rows[:, 5] == 0) & (rows[:, 4] >= min_confidence), :5]
        rows[:, :4] = (rows[:, :4] - (left, top, left, top)) / scale
        sized = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
        return rows[list(cv2.dnn.NMSBoxes(sized.tolist(), rows[:, 4].tolist(), 0, 0.5))]
