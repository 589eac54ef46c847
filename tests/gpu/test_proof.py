"""The script that proves the GPU runtime. Here it can only be rehearsed."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = [sys.executable, Path(__file__).parents[2] / "benchmarks" / "gpu.py"]


def test_with_no_gpu_it_claims_nothing():
    result = subprocess.run(SCRIPT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stdout.startswith("Nothing was proved")


def test_rehearsal(shared_data):
    flags = [
        "--rehearse",
        "--only",
        "torch-cuda",
        "--only",
        "sanitizer",
        "--labels",
        shared_data / "streets/labels.json",
    ]
    result = subprocess.run([*SCRIPT, *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = " ".join(result.stdout.split())
    for text in ("REHEARSAL", "eager PyTorch", "ok miss rate", "torch-cuda passed", "sanitizer skipped"):
        assert text in report
