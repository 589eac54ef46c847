"""The peer behind LitServe, answering `POST /predict` on loopback."""

import argparse
from pathlib import Path
from typing import Any

import cv2
import litserve
from fastapi import Request
from peer import Yolo


class Api(litserve.LitAPI):
    def __init__(self, folder: Path, threads: int) -> None:
        super().__init__()
        self.folder, self.threads = folder, threads

    def setup(self, device: str) -> None:
        cv2.setNumThreads(0)
        self.yolo = Yolo(self.folder, self.threads)

    def decode_request(self, request: Request) -> bytes:
        return request["image"].file.read()

    def predict(self, jpeg: bytes) -> dict[str, Any]:
        return {"boxes": self.yolo.detect(jpeg).tolist()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name in ("port", "workers", "threads", "api-servers"):
        parser.add_argument(f"--{name}", type=int, required=True)
    args = parser.parse_args()
    server = litserve.LitServer(Api(args.folder, args.threads), accelerator="cpu", workers_per_device=args.workers)
    server.run("127.0.0.1", args.port, args.api_servers, log_level="error", generate_client_file=False)
