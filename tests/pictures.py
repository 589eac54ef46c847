"""Test pictures whose people are known, made from scikit-image's `camera` (CC0) and `astronaut` (NASA)."""

import io

import numpy as np
from PIL import Image
from skimage import data

CAMERAMAN_XYXY = (0, 62, 330, 512)
"""The man in `camera`, to within a few pixels; model-labelled."""


def camera():
    return np.dstack([data.camera()] * 3)


def astronaut():
    return data.astronaut()


def nobody():
    return data.coffee()


def encode(pixels, format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **{"quality": 92, **options})
    return file.getvalue()


def scene(size_wh, people):
    """A plain picture with the cameraman at each (left, top, height), and his (N, 4) boxes."""
    canvas = Image.new("RGB", size_wh, (170, 175, 170))
    source = Image.fromarray(camera())
    boxes = []
    for left, top, height in people:
        scale = height / (CAMERAMAN_XYXY[3] - CAMERAMAN_XYXY[1])
        origin = (round(left), round(top - CAMERAMAN_XYXY[1] * scale))
        canvas.paste(source.resize((round(512 * scale),) * 2, Image.Resampling.LANCZOS), origin)
        boxes.append(np.array(CAMERAMAN_XYXY) * scale + origin * 2)
    return np.asarray(canvas), np.array(boxes).reshape(-1, 4)


def ious(a, b):
    """(N, M) overlaps of two sets of boxes."""
    a, b = np.reshape(a, (-1, 1, 4)), np.reshape(b, (1, -1, 4))
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    return shared / ((a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2) - shared)


def boxes_of(result):
    return np.array([prediction["xyxy"] for prediction in result["predictions"]]).reshape(-1, 4)
