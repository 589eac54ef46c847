"""Detections drawn on their picture."""

import cv2

from passerby.vision.detections import Detections
from passerby.vision.picture import Pixels

BAND_COLOURS = ((255, 79, 163), (255, 196, 0), (0, 214, 170))
"""RGB for far, medium and near."""


def draw(pixels: Pixels, detections: Detections) -> Pixels:
    """A copy of the full-size RGB picture with boxes coloured by band, and scores where they fit."""
    canvas = pixels.copy()
    line = max(1, round(min(canvas.shape[:2]) / 500))
    font, size = cv2.FONT_HERSHEY_SIMPLEX, 0.38 * line
    boxes = detections.xyxy.round().astype(int).tolist()
    for (left, top, right, bottom), confidence, band in reversed(
        list(zip(boxes, detections.confidence, detections.band, strict=True))
    ):
        cv2.rectangle(canvas, (left, top), (right, bottom), BAND_COLOURS[band], line)
        label = f"{confidence:.2f}"
        (width, height), _ = cv2.getTextSize(label, font, size, line)
        if width < 1.3 * (right - left):
            base = max(top, height + 2 * line)
            cv2.rectangle(canvas, (left, base - height - 2 * line), (left + width, base), BAND_COLOURS[band], -1)
            cv2.putText(canvas, label, (left, base - line), font, size, (0, 0, 0), line, cv2.LINE_AA)
    return canvas
