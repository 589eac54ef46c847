"""A crop as a high or crooked camera would see it: people lean, and look shorter."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from passerby.vision.picture import Pixels
from passerby.vision.plan import PADDING_GREY


def steepen(canvas: Pixels, rows: NDArray[np.float64], rng: np.random.Generator) -> tuple[Pixels, NDArray[np.float64]]:
    """The changed crop and its unclipped boxes, from rows of a box and whether it is ignored."""
    xyxy, ignored = rows[:, :4], rows[:, 4:] == 1
    size = np.array(canvas.shape[1::-1])
    lean, squash = rng.uniform(-0.35, 0.35), math.exp(rng.uniform(-0.2, 0))
    cos, sin = math.cos(lean), math.sin(lean)
    linear = np.array([[cos, -sin], [sin, cos]]) @ np.diag([1 / squash, squash])
    shift = size / 2 - linear @ size / 2
    # OpenCV measures from the centre of the first pixel, and boxes from its corner.
    matrix = np.column_stack([linear, shift + (linear.sum(1) - 1) / 2])
    pixels = cv2.warpAffine(canvas, matrix, size.tolist(), borderValue=(PADDING_GREY,) * 3)
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2 @ linear.T + shift
    # A person fills about the ellipse inside their box, so the box's turned corners would be too wide.
    halves = (xyxy[:, 2:] - xyxy[:, :2]) / 2
    halves = np.where(ignored, halves @ np.abs(linear).T, np.sqrt(halves**2 @ (linear**2).T))
    return np.asarray(pixels), np.column_stack([centres - halves, centres + halves])
