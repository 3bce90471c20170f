"""From JPEG bytes to HTTP reply: clipshift and its peers in turn, on the same weights and images.

python -m benchmarks.serving [--model ViT-B-32] [--fast-peers] [--device cuda]
"""

import contextlib
import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Annotated

import torch
import typer

from benchmarks.servers import Server, clipshift, peer
from benchmarks.traffic import distinct, drive, photos, print_table
from clipshift.adapters.encoders import load_backbone
from clipshift.adapters.encoders.cpu import has_bfloat16
from clipshift.service.settings import Settings

LARGE_PHOTOS = "12 MP, 4 clients"  # they time decoding, so one model is enough
# name: (images per request, clients, photo size)
LOADS = {
    "batches of 32": (32, 1, (299, 224)),
    "16 clients": (1, 16, (299, 224)),
    LARGE_PHOTOS: (1, 4, (4000, 3000)),
}
MODELS = ("SigLIP2-B-16", "ViT-B-32")
OURS = "clipshift"  # every other contender is a peer
LEARNING = f"{OURS}, auto while learning"

# Images per second under a load, for at least so long. None for a load that says nothing of it.
Measure = Callable[[str, float], float | None]


@functools.cache
def files_of(size: tuple[int, int]) -> list[bytes]:
    """Enough small ones that `auto` meets no picture twice, and so never stops learning."""
    return photos(4 if size == LOADS[LARGE_PHOTOS][2] else 2000, size)


def over_http(server: Server, learning: bool) -> Measure:
    stream_of = functools.cache(lambda size: distinct(files_of(size)))

    def measure(load: str, seconds: float) -> float | None:
        if learning and load == LARGE_PHOTOS:  # too few pictures to learn from
            return None
        batch, clients, size = LOADS[load]
        url, images = server.client.url, stream_of(size)
        server.thaw()
        result = drive(url, "benchmark", images, batch, clients, seconds, server.route)
        server.freeze()
        return result.images_per_second

    return measure


def bare_tower(model: str, device: str) -> Measure:
    tower = load_backbone(model, device, Settings().cache_dir).image
    pixels = torch.randint(256, (max(32, tower.batch_size), *tower.size, 3), dtype=torch.uint8)

    def measure(load: str, seconds: float) -> float | None:
        if LOADS[load][0] == 1:
            return None
        count, started = 0, time.perf_counter()
        while not count or time.perf_counter() - started < seconds:
            count += len(tower(pixels).cpu())
        return count / (time.perf_counter() - started)

    return measure


@contextlib.contextmanager
def contenders(name: str, device: str, fast_peers: bool) -> Iterator[dict[str, Measure]]:
    on_cpu = device == "cpu"
    dtype, eager = "float32" if on_cpu else "float16", not (fast_peers and on_cpu)
    bf16 = on_cpu and has_bfloat16()  # emulated, it is far slower than fp32
    servers = {
        "FastAPI": eager and peer("with_fastapi", name, device, dtype),
        "LitServe": (eager or not bf16) and peer("with_litserve", name, device, dtype),
        "infinity-emb": (
            eager and name.startswith("ViT") and peer("with_infinity", name, device, dtype)
        ),
        "LitServe, ONNX Runtime": on_cpu and peer("with_litserve", name, device, dtype, "onnx"),
        "LitServe, bf16": bf16 and peer("with_litserve", name, device, "bfloat16"),
        OURS: clipshift(name, device),
        f"{OURS}, +fast": on_cpu and name.startswith("RN") and clipshift(f"{name}+fast"),
        LEARNING: clipshift(name, device, "auto"),
    }
    with contextlib.ExitStack() as stack:
        measures: dict[str, Measure] = {}
        for label, starting in servers.items():
            if starting:
                server = stack.enter_context(starting)
                server.freeze()
                measures[label] = over_http(server, label == LEARNING)
        yield measures | {f"{OURS}, bare tower": bare_tower(name, device)}


def compare(
    measures: dict[str, Measure], loads: list[str], rounds: int, seconds: float
) -> Iterator[list[object]]:
    """Everyone runs in every round, so that a machine whose speed drifts treats all alike."""
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    for load in loads:
        for measure in measures.values():
            measure(load, 0)
        for _ in range(rounds):
            for name, measure in measures.items():
                if rate := measure(load, seconds):
                    rates[name, load].append(rate)
    median = {key: statistics.median(values) for key, values in rates.items()}
    peers = [name for name in measures if not name.startswith(OURS)]

    def cell(name: str, load: str) -> str:
        if not (rate := median.get((name, load))):
            return ""
        best = max(median[peer, load] for peer in peers)
        return f"{rate:.1f}" if name in peers else f"{rate:.1f} ({rate / best:.2f}x)"

    return ([name, *(cell(name, load) for load in loads)] for name in measures)


def main(
    model: Annotated[list[str] | None, typer.Option(show_default=", ".join(MODELS))] = None,
    fast_peers: Annotated[bool, typer.Option(help="Only LitServe at its fastest.")] = False,
    device: str = "cpu",
    rounds: int = 3,
    seconds: float = 2.5,
) -> None:
    """Each server takes each load for SECONDS in every round. Peers install on first use."""
    print("Median images/s, and the ratio to the best peer under the same load.")
    for name in model or MODELS:
        loads = [load for load in LOADS if load != LARGE_PHOTOS or name == "ViT-B-32"]
        with contenders(name, device, fast_peers) as measures:
            print_table([name, *loads], compare(measures, loads, rounds, seconds))


if __name__ == "__main__":
    typer.run(main)
