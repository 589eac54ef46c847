"""Real `passerby serve` processes on free loopback ports."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

PASSERBY = [sys.executable, "-m", "passerby"]


def wait_for(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path
        self.addresses = wait_for(self._ready, 120)
        self.url = self.addresses["http"]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def events(self):
        return [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]

    def detect(self, picture, **options):
        """The one result for one picture."""
        response = self.http.post("/detect", content=picture, params=options)
        assert response.status_code == 200, response.text
        return response.json()["results"][0]

    def metric(self, name, **labels):
        """The sum of the samples with this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def _ready(self):
        assert self.process.poll() is None, self.log
        return next((event for event in self.events if event["message"] == "Ready"), None)


@contextmanager
def serving(*flags, env=None, command=PASSERBY, cwd=None):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PASSERBY_")}
    variables = inherited | {"PASSERBY_PORT": "0", "PASSERBY_GRPC_PORT": "0"} | (env or {})
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, "log")).open("w") as log:
        process = subprocess.Popen(
            [*command, "serve", *map(str, flags)], stdout=log, stderr=log, env=variables, cwd=cwd
        )
        try:
            server = Server(process, path)
            with server.http:
                yield server
        finally:
            process.terminate()
            try:
                process.wait(40)
            finally:
                process.kill()
