"""Compare the server's throughput under load with that of `ocuflow predict`, and time a single and a refused request.

python benchmarks/serving.py MODEL [--images FOLDER]
"""

import argparse
import http.client
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from timing import Workload, link_photographs, ocuflow, print_throughput, time_once

from ocuflow.records.location import FOLDER_VARIABLE, URL_VARIABLE
from ocuflow.server.service import Limits

SINGLE_REQUESTS = 5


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


def processor_seconds() -> float:
    """Return the processor time of this process and of all that it has started."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children()))


def measure(workload: Workload) -> np.ndarray:
    """Return the seconds on the clock and on the processor. Other programs disturb the second far less."""
    before = processor_seconds()
    return np.array([time_once(workload), processor_seconds() - before])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--images", type=Path, help="by default, generated ones")
    parser.add_argument("--count", type=int, default=200, help="images in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--senders", type=int, default=16)
    options = parser.parse_args()

    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        paths = link_photographs(options.images, options.count, (2048, 1536), scratch / "images")
        predict = partial(ocuflow, "predict", options.model, f"--out={scratch / 'results.csv'}")
        for number in range(options.rounds):
            whole = measure(predict(scratch / "images"))
            further_images = whole - measure(predict(paths[0]))
            times["predict"].append(whole)
            times["predict, without its start"].append(further_images * options.count / (options.count - 1))
            with server(options.model, scratch / f"records-{number}") as port:  # to which the photographs are new
                post(port, paths[0])
                times["serve"].append(measure(partial(post_all, port, paths, options.senders)))
                alone = np.median([time_once(partial(post, port, path)) for path in paths[:SINGLE_REQUESTS]])
                refusal = time_once(partial(post, port, paths[0], 413, Limits().request_bytes + 1))

    for column, title in enumerate(["By the clock", "By processor time, the senders' included"]):
        seconds = {name: [pair[column] for pair in pairs] for name, pairs in times.items()}
        print_throughput(title, seconds, options.count)
    print(f"\nOne request alone: {alone * 1000:.0f} ms. One that is too large: {refusal * 1000:.0f} ms.")


if __name__ == "__main__":
    main()
