"""From JPEG bytes to HTTP reply: clipshift and its peers in turn, on the same weights and images.

python -m benchmarks.serving [--model ViT-B-32] [--device cuda --random-weights]
"""

import contextlib
import functools
import json
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import timeit
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import open_clip
import safetensors.torch
import torch
import typer

from adapters.backbone import load_backbone
from benchmarks.traffic import distinct, drive, photos, print_table
from service.settings import Settings
from tests.support.photos import CLASSES
from tests.support.servers import CLIPSHIFT, ROOT, Client, eventually, free_port, running

PEERS = ROOT / "benchmarks" / "peers"
# name: (images per request, clients, photo size)
LOADS = {
    "batches of 32": (32, 1, (299, 224)),
    "16 clients": (1, 16, (299, 224)),
    "12 MP, 4 clients": (1, 4, (4000, 3000)),
}


@contextlib.contextmanager
def server(command: list[str], port: int, ready: str, **variables: str) -> Iterator[Client]:
    with (
        running(command, variables, stdout=subprocess.DEVNULL),
        Client(f"http://127.0.0.1:{port}") as client,
    ):
        eventually(lambda: client.get(ready).is_success)
        yield client


@contextlib.contextmanager
def clipshift(model: str, device: str = "cpu") -> Iterator[Client]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [CLIPSHIFT, "serve", "--model", model, "--device", device, "--port", str(port)]
        variables = {"CLIPSHIFT_DATA_DIR": folder, "CLIPSHIFT_LOG_LEVEL": "warning"}
        with server(command, port, "/readyz", **variables) as client:
            client.new_task(id="benchmark", method="zero_shot")
            yield client


def peer(
    script: str, model: str, device: str, dtype: str
) -> contextlib.AbstractContextManager[Client]:
    port, local = free_port(), Path(model).is_dir()
    settings = {"architecture": f"local-dir:{model}" if local else f"{model}-quickgelu"}
    settings |= {"tag": None if local else "openai", "device": device, "dtype": dtype}
    text = json.dumps(settings | {"classes": CLASSES, "port": port})
    return server([str(peer_python()), str(PEERS / script)], port, "/health", PEER=text)


@functools.cache
def peer_python() -> Path:
    """An environment for the peers' own packages, which borrows our torch and open_clip."""
    folder = ROOT / ".venv" / "peers"
    if not folder.exists():
        venv.create(folder, with_pip=True)
        borrowed = next(folder.glob("lib/*/site-packages")) / "borrowed.pth"
        borrowed.write_text(sysconfig.get_path("purelib"))
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", "litserve"], check=False)
    return folder / "bin" / "python"


def with_random_weights(model: str, folder: Path) -> str:
    architecture = f"{model}-quickgelu"
    config = {"model_cfg": open_clip.get_model_config(architecture)}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    weights = open_clip.create_model(architecture).state_dict()
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")
    return str(folder)


def bare_tower(model: str, device: str, rounds: int) -> float:
    tower = load_backbone(model, device, Settings().cache_dir).image
    pixels = torch.randint(256, (max(32, tower.batch_size), *tower.size, 3), dtype=torch.uint8)
    seconds = timeit.repeat(lambda: tower(pixels).cpu(), number=1, repeat=rounds + 1)
    return len(pixels) / statistics.median(seconds[1:])


def compare(
    model: str, device: str, loads: list[str], rounds: int, seconds: float
) -> Iterator[list[object]]:
    dtype = "float16" if device == "cuda" else "float32"
    peers = {"FastAPI": peer("with_fastapi.py", model, device, dtype)}
    if subprocess.run([peer_python(), "-c", "import litserve"], check=False).returncode == 0:
        peers["LitServe"] = peer("with_litserve.py", model, device, dtype)
    others = {"clipshift": clipshift(model, device)}
    if device == "cpu":
        others["FastAPI, bf16"] = peer("with_fastapi.py", model, device, "bfloat16")
        others["clipshift, +fast"] = clipshift(f"{model}+fast")

    files = {load: photos(4 if "MP" in load else 64, LOADS[load][2]) for load in loads}
    best = dict.fromkeys(loads, 0.0)
    for name, starting in (peers | others).items():
        row: list[object] = [name]
        with starting as client:
            for load in loads:
                run = functools.partial(drive, client.url, "benchmark", distinct(files[load]))
                run(*LOADS[load][:2], seconds=0)
                rate = statistics.median(
                    run(*LOADS[load][:2], seconds).images_per_second for _ in range(rounds)
                )
                best[load] = max(best[load], rate) if name in peers else best[load]
                row.append(
                    f"{rate:.1f}" + ("" if name in peers else f" ({rate / best[load]:.2f}x)")
                )
        yield row
    yield ["bare tower", f"{bare_tower(model, device, rounds):.1f}", *[""] * (len(loads) - 1)]


def main(
    model: Annotated[list[str] | None, typer.Option()] = None,
    device: str = "cpu",
    random_weights: bool = False,
    rounds: int = 3,
    seconds: float = 2.0,
) -> None:
    print("Images/s, and the ratio to the faster of FastAPI and LitServe.", file=sys.stderr)
    for name in model or ["ViT-B-32", "RN50", "ViT-B-16"]:
        loads = [load for load in LOADS if "MP" not in load or name == "ViT-B-32"]
        with tempfile.TemporaryDirectory() as folder:
            weights = with_random_weights(name, Path(folder)) if random_weights else name
            print_table([name, *loads], compare(weights, device, loads, rounds, seconds))


if __name__ == "__main__":
    typer.run(main)
