"""Small labelled sets on disk."""

import json

from tests.pictures import encode, nobody, scene


def write_coco(folder, count=8):
    """Scenes of the cameraman at several heights, and one picture with nobody. Returns the label file."""
    folder.mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for number in range(count):
        pixels, boxes = scene((224, 160), [(5 + 3 * number, 20, 70 + 6 * number), (160, 10 + 9 * number, 40)])
        if number == 0:
            pixels, boxes = nobody()[:160, :224], []
        (folder / f"{number}.jpg").write_bytes(encode(pixels))
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 224, "height": 160})
        annotations += [{"image_id": number, "category_id": 1, "bbox": [a, b, c - a, d - b]} for a, b, c, d in boxes]
    labels = {"categories": [{"id": 1, "name": "person"}], "images": images, "annotations": annotations}
    (folder / "labels.json").write_text(json.dumps(labels))
    return folder / "labels.json"
