"""Images to send, clients that send them, and tables of what came back."""

import base64
import gc
import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlsplit

from msgspec import json
from PIL import Image

from benchmarks.data import data_folder
from clipshift.adapters.views import crop_and_flip
from tests.support.photos import CLASSES, encoded, photo

_serials = itertools.count(time.time_ns())


def photos(count: int, size: tuple[int, int] = (299, 224)) -> list[bytes]:
    """Blends of two crops, which differ enough that none counts as a repeated frame."""
    chance, originals = random.Random(0), [photo(name) for name in CLASSES]
    # Sensor noise, without which an enlarged photo would compress and decode unrealistically well.
    grain = Image.merge("RGB", [Image.effect_noise(size, 64)] * 3)

    def draw() -> bytes:
        crops = [crop_and_flip(o, chance, 0.1).resize(size) for o in chance.sample(originals, 2)]
        return encoded(Image.blend(Image.blend(*crops, 0.25), grain, 0.04), quality=90)

    return [draw() for _ in range(count)]


def distinct(files: Sequence[bytes]) -> Iterator[bytes]:
    """The files over and over, each time with other trailing bytes, so that no cache is hit."""
    # Not a generator, which several clients' threads could not share.
    return map(bytes.__add__, itertools.cycle(files), map(b"%d".__mod__, _serials))


def class_names(count: int) -> list[str]:
    """ImageNet's, from the data folder. A repeated name gets a number."""
    lines = (data_folder() / "imagenet_classes.txt").read_text().splitlines()
    names: dict[str, None] = {}
    for index, name in zip(range(count), itertools.cycle(lines), strict=False):
        names[f"{name} {index}" if name in names else name] = None
    return list(names)


@dataclass(frozen=True)
class Route:
    path: str
    body: Callable[[str, list[str]], object]  # from a task and images in base64
    answers: str  # the reply's list with an item per image
    sign: str  # the key that an item has if it went well


CLASSIFY = Route(
    "/classify", lambda task, images: {"task": task, "images": images}, "results", "label"
)
EMBEDDINGS = Route(
    "/embeddings",
    lambda _, images: {
        "model": "clip",
        "modality": "image",
        "input": [f"data:image/jpeg;base64,{image}" for image in images],
    },
    "data",
    "embedding",
)


@dataclass(frozen=True)
class Result:
    images_per_second: float
    latencies: list[float]

    @property
    def p99(self) -> float:
        return statistics.quantiles(self.latencies, n=100, method="inclusive")[-1]


def drive(
    url: str,
    task: str,
    images: Iterator[bytes],
    batch: int,
    clients: int,
    seconds: float,
    route: Route = CLASSIFY,
) -> Result:
    """Each client sends its next request when the last is answered, until the time is up."""

    def client(_: int) -> list[float]:
        latencies: list[float] = []
        # Not httpx, which takes several times the CPU from the cores that the server needs.
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=600)) as http:
            while not latencies or time.perf_counter() - started < seconds:
                texts = [base64.b64encode(next(images)).decode() for _ in range(batch)]
                body, sent = json.encode(route.body(task, texts)), time.perf_counter()
                http.request("POST", route.path, body, {"Content-Type": "application/json"})
                reply = json.decode(http.getresponse().read())
                latencies.append(time.perf_counter() - sent)
                if sum(route.sign in result for result in reply.get(route.answers, ())) != batch:
                    raise RuntimeError(f"not every image was classified: {reply}")
        return latencies

    gc.freeze()  # a full collection here would count as the server's latency
    with ThreadPoolExecutor(clients) as pool:
        started = time.perf_counter()
        latencies = list(itertools.chain.from_iterable(pool.map(client, range(clients))))
        return Result(batch * len(latencies) / (time.perf_counter() - started), latencies)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time."""
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        cells = (
            f"{cell:,.{0 if cell > 99 else 1 if cell > 9 else 2}f}"
            if isinstance(cell, float)
            else str(cell)
            for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)
