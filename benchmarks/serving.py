"""Compare the server's throughput under load with that of `ocuflow predict`, and time single and refused requests.

python benchmarks/serving.py MODEL [--images FOLDER]
"""

import argparse
import http.client
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from timing import link_photographs, ocuflow, print_throughput, time_once

from ocuflow.records.location import FOLDER_VARIABLE, URL_VARIABLE
from ocuflow.server.service import Limits

SINGLE_REQUESTS = 10


@contextmanager
def server(model: str, records: Path) -> Iterator[int]:
    """Yield the port of a server that has records of its own."""
    env = os.environ | {FOLDER_VARIABLE: str(records), URL_VARIABLE: ""}
    command = [sys.executable, "-m", "ocuflow", "serve", model, "--port=0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r":(\d+)$", process.stdout.readline())[1])
        finally:
            process.terminate()


def post(port: int, path: Path, status: int = 200, length: int | None = None) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        headers = {"Content-Length": str(length)} if length else {}
        connection.request("POST", f"/predict?name={path.name}", path.read_bytes(), headers)
        response = connection.getresponse()
        response.read()
        assert response.status == status, response.status


def post_all(port: int, paths: list[Path], senders: int) -> None:
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(partial(post, port), paths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--images", type=Path, help="by default, generated ones")
    parser.add_argument("--count", type=int, default=200, help="images in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--senders", type=int, default=16)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        paths = link_photographs(options.images, options.count, (2048, 1536), scratch / "images")
        predict = partial(ocuflow, "predict", options.model, f"--out={scratch / 'results.csv'}")
        times = {"whole": [], "start": []}
        served = []
        for number in range(options.rounds):
            times["whole"].append(time_once(predict(scratch / "images")))
            times["start"].append(time_once(predict(paths[0])))
            with server(options.model, scratch / f"records-{number}") as port:  # to which every photograph is new
                post(port, paths[0])
                served.append(time_once(partial(post_all, port, paths, options.senders)))
                alone = [time_once(partial(post, port, path)) for path in paths[:SINGLE_REQUESTS]]
                refusal = time_once(partial(post, port, paths[0], 413, Limits().request_bytes + 1))

    share = options.count / (options.count - 1)
    steady = [(whole - start) * share for whole, start in zip(times["whole"], times["start"], strict=True)]
    compared = {
        "predict": times["whole"],
        "predict, without its start": steady,
        f"serve, {options.senders} senders": served,
    }
    print_throughput("Grading", compared, options.count)
    print(f"\nOne request alone: {statistics.median(alone) * 1000:.0f} ms. One too large: {refusal * 1000:.0f} ms.")


if __name__ == "__main__":
    main()
