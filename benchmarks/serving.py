"""From JPEG bytes to HTTP reply: clipshift and its peers in turn, on the same weights and images.

python -m benchmarks.serving [--model ViT-B-32] [--device cuda --random-weights]
"""

import contextlib
import functools
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import open_clip
import safetensors.torch
import torch
import typer

from benchmarks.servers import Server, clipshift, peer
from benchmarks.traffic import distinct, drive, photos, print_table
from clipshift.adapters.encoders import load_backbone
from clipshift.service.settings import Settings

# name: (images per request, clients, photo size)
LOADS = {
    "batches of 32": (32, 1, (299, 224)),
    "16 clients": (1, 16, (299, 224)),
    "12 MP, 4 clients": (1, 4, (4000, 3000)),
}
MODELS = ("ViT-B-32", "RN50", "ViT-B-16")
EAGER_PEERS = ("FastAPI", "LitServe", "infinity-emb")  # the fastest of these is the yardstick

Measure = Callable[[str, float], float]  # images per second under a load, for at least so long


def with_random_weights(model: str, folder: Path) -> str:
    architecture = f"{model}-quickgelu"
    config = {"model_cfg": open_clip.get_model_config(architecture)}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    weights = open_clip.create_model(architecture).state_dict()
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")
    return str(folder)


@functools.cache
def files_for(load: str) -> list[bytes]:
    return photos(4 if "MP" in load else 64, LOADS[load][2])


def over_http(server: Server, load: str, seconds: float) -> float:
    server.thaw()
    url, images = server.client.url, distinct(files_for(load))
    result = drive(url, "benchmark", images, *LOADS[load][:2], seconds, server.route)
    server.freeze()
    return result.images_per_second


def bare_tower(model: str, device: str) -> Measure:
    tower = load_backbone(model, device, Settings().cache_dir).image
    pixels = torch.randint(256, (max(32, tower.batch_size), *tower.size, 3), dtype=torch.uint8)

    def measure(_: str, seconds: float) -> float:
        count, started = 0, time.perf_counter()
        while not count or time.perf_counter() - started < seconds:
            count += len(tower(pixels).cpu())
        return count / (time.perf_counter() - started)

    return measure


@contextlib.contextmanager
def contenders(model: str, device: str, is_vit: bool) -> Iterator[dict[str, Measure]]:
    dtype, on_cpu = "float32" if device == "cpu" else "float16", device == "cpu"
    servers = {
        "FastAPI": peer("with_fastapi", model, device, dtype),
        "LitServe": peer("with_litserve", model, device, dtype),
        "infinity-emb": is_vit and peer("with_infinity", model, device, dtype),
        "LitServe, ONNX Runtime": on_cpu and peer("with_litserve", model, device, dtype, "onnx"),
        "clipshift": clipshift(model, device),
        "LitServe, bf16": on_cpu and peer("with_litserve", model, device, "bfloat16"),
        "clipshift, +fast": on_cpu and not is_vit and clipshift(f"{model}+fast"),
    }
    with contextlib.ExitStack() as stack:
        measures: dict[str, Measure] = {}
        for name, starting in servers.items():
            if starting:
                server = stack.enter_context(starting)
                server.freeze()
                measures[name] = functools.partial(over_http, server)
        yield measures | {"bare tower": bare_tower(model, device)}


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
                rates[name, load].append(measure(load, seconds))
    median = {key: statistics.median(values) for key, values in rates.items()}

    def cell(name: str, load: str) -> str:
        ratio = median[name, load] / max(median.get((peer, load), 0) for peer in EAGER_PEERS)
        return f"{median[name, load]:.1f}" + ("" if name in EAGER_PEERS else f" ({ratio:.2f}x)")

    return ([name, *(cell(name, load) for load in loads)] for name in measures)


def main(
    model: Annotated[list[str] | None, typer.Option(show_default=", ".join(MODELS))] = None,
    device: str = "cpu",
    random_weights: bool = False,
    rounds: int = 3,
    seconds: float = 3.0,
) -> None:
    """Each server takes each load for SECONDS in every round. Peers install on first use."""
    print(f"Median images/s, and the ratio to the fastest of {', '.join(EAGER_PEERS)}.")
    for name in model or MODELS:
        loads = [load for load in LOADS if "MP" not in load or name == "ViT-B-32"]
        with tempfile.TemporaryDirectory() as folder:
            weights = with_random_weights(name, Path(folder)) if random_weights else name
            with contenders(weights, device, name.startswith("ViT")) as measures:
                print_table([name, *loads], compare(measures, loads, rounds, seconds))


if __name__ == "__main__":
    typer.run(main)
