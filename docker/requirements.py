"""Write each image's requirements, from pyproject.toml: `requirements.py PYPROJECT FOLDER`."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text())["project"]
base, extras = project["dependencies"], project["optional-dependencies"]
lists = {
    "cpu": base,
    # The two builds of ONNX Runtime overwrite each other's files, so one takes the other's place.
    "onnxruntime-gpu": [
        *(name for name in base if not name.startswith("onnxruntime")),
        "onnxruntime-gpu[cuda,cudnn]>=1.24",
        "onnx",
    ],
    "gpu": [name for name in (*base, *extras["cuda"], *extras["gpu"]) if not name.startswith("passerby")],
}
folder = Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
for image, names in lists.items():
    (folder / f"{image}.txt").write_text("\n".join(names) + "\n")
