"""The servers that the benchmarks start: clipshift, and each peer in an environment of its own."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.traffic import CLASSIFY, EMBEDDINGS, Route
from clipshift.adapters.encoders.names import source_of
from clipshift.service.settings import Settings
from tests.support.photos import CLASSES
from tests.support.servers import CLIPSHIFT, ROOT, Client, eventually, free_port, running

# script: the packages that it needs besides ours
PEERS = {
    "with_fastapi": (),
    "with_litserve": ("litserve", "onnx", "onnxruntime"),
    "with_infinity": ("infinity-emb[server]", "aiohttp", "transformers<5"),
}


@dataclass(frozen=True)
class Server:
    client: Client
    process: subprocess.Popen[bytes]
    health: str
    route: Route

    def freeze(self) -> None:
        """So that its idle polling takes nothing from the server whose turn it is."""
        os.killpg(self.process.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.killpg(self.process.pid, signal.SIGCONT)
        eventually(lambda: self._has_ended() or self.client.get(self.health).is_success)
        if self._has_ended():
            raise RuntimeError(f"{self.process.args!r} has ended")

    def _has_ended(self) -> bool:
        return self.process.poll() is not None


@contextlib.contextmanager
def started(
    command: list[str], port: int, health: str, route: Route = CLASSIFY, **variables: str
) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        variables |= dict.fromkeys(("TMPDIR", "CLIPSHIFT_DATA_DIR", "INFINITY_HOME"), folder)
        with (
            running(command, variables, stdout=subprocess.DEVNULL) as process,
            Client(f"http://127.0.0.1:{port}") as client,
        ):
            server = Server(client, process, health, route)
            server.thaw()
            yield server


@contextlib.contextmanager
def clipshift(
    model: str, device: str = "cpu", method: str = "zero_shot", **variables: str
) -> Iterator[Server]:
    """With one task of that method, called "benchmark"."""
    port = free_port()
    command = [CLIPSHIFT, "serve", "--model", model, "--device", device, "--port", str(port)]
    variables.setdefault("CLIPSHIFT_CACHE_DIR", str(Settings().cache_dir))
    with started(command, port, "/readyz", CLIPSHIFT_LOG_LEVEL="warning", **variables) as server:
        server.client.new_task(id="benchmark", method=method)
        yield server


def peer(
    script: str, model: str, device: str, dtype: str, runtime: str = "torch"
) -> contextlib.AbstractContextManager[Server] | None:
    """None if its packages cannot be installed."""
    if not (python := _python_for(script)):
        return None
    port, source = free_port(), source_of(model)
    architecture, tag = source, None
    if source.endswith(":openai"):  # open_clip would run those weights with the wrong activation
        architecture, tag = f"{model}-quickgelu", "openai"
    elif source.startswith("hf-hub:"):  # from a folder, its tokenizer loads with no network too
        files = ["*.json", "*.model", "*.safetensors"]
        folder = snapshot_download(source.removeprefix("hf-hub:"), allow_patterns=files)
        architecture = f"local-dir:{folder}"
    settings = {"architecture": architecture, "tag": tag, "device": device, "dtype": dtype}
    # On a CPU, short passes stay in the caches and are faster.
    settings |= {"runtime": runtime, "pass_size": 8 if device == "cpu" else 256}
    text = json.dumps(settings | {"classes": CLASSES, "port": port})
    command = [str(python), str(ROOT / "benchmarks" / "peers" / f"{script}.py")]
    route = EMBEDDINGS if script == "with_infinity" else CLASSIFY
    return started(command, port, "/health", route, PEER=text)


@functools.cache
def _python_for(script: str) -> Path | None:
    """Its environment borrows our torch and open_clip, so that only the server differs."""
    if not PEERS[script]:
        return Path(sys.executable)
    folder = ROOT / ".venv" / "peers" / script
    if not folder.exists():
        venv.create(folder, with_pip=True)
        borrowed = next(folder.glob("lib/*/site-packages")) / "borrowed.pth"
        borrowed.write_text(sysconfig.get_path("purelib"))
    install = [folder / "bin" / "pip", "install", "--quiet", "--no-warn-conflicts", *PEERS[script]]
    if subprocess.run(install, check=False).returncode:
        print(f"Leaving out {script}, whose packages could not be installed.", file=sys.stderr)
        return None
    return folder / "bin" / "python"
