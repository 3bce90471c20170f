"""From a model's name to its two frozen towers, or a refusal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from xxhash import xxh3_64_hexdigest

from clipshift.adapters.encoders import disk, memory
from clipshift.adapters.encoders.essentials import FORMAT, Essentials
from clipshift.adapters.encoders.image_tower import ImageTower, TowerPlan
from clipshift.adapters.encoders.names import FAST, source_of
from clipshift.adapters.encoders.text_tower import TextTower
from clipshift.adapters.errors import ModelError


@dataclass(frozen=True, eq=False)
class Backbone:
    name: str
    fingerprint: str  # of the weights and preprocessing, so the same at any precision
    preprocessing: dict[str, Any]
    image: ImageTower
    text: TextTower
    logit_scale: float
    device: torch.device

    @property
    def width(self) -> int:
        """d, the length of an embedding."""
        return self.text.width


def chosen_device(device: str) -> str:
    if device != "auto":
        return device
    return "cuda" if torch.cuda.is_available() else "cpu"


def load_backbone(name: str, device: str = "auto", cache: Path | None = None) -> Backbone:
    """Load a model by its short name, `name:tag`, `hf-hub:repo` or a local folder.

    What makes the next start on a CPU quick is kept under `cache`.
    """
    device = chosen_device(device)
    try:
        loader = _Loader(source_of(name), torch.device(device), name.endswith(FAST), cache)
        essentials, image = loader.from_cache() or loader.from_original()
        text = essentials.text_tower(loader.device)
    except Exception as error:  # open_clip, the hub, torch and OpenVINO each raise their own kinds
        raise ModelError(f"Cannot load the model {name!r} on {device}: {error}") from error
    memory.release_heap()
    facts = essentials.facts
    return Backbone(
        name=name,
        fingerprint=facts.fingerprint,
        preprocessing=facts.preprocessing,
        image=image,
        text=text,
        logit_scale=facts.logit_scale,
        device=loader.device,
    )


class _Loader:
    def __init__(self, source: str, device: torch.device, fast: bool, cache: Path | None) -> None:
        self.source, self.device, self.fast = source, device, fast
        self.cache = cache if device.type == "cpu" else None  # a GPU runs the original's modules
        self.folder = self.cache and self.cache / "models" / _place(source)

    def from_cache(self) -> tuple[Essentials, ImageTower] | None:
        if not (self.folder and disk.is_whole(self.folder)):
            return None
        essentials = Essentials.read(self.folder)
        image = self._plan(essentials).cached()
        return (essentials, image) if image else None

    def from_original(self) -> tuple[Essentials, ImageTower]:
        from clipshift.adapters.encoders import original

        model = original.load_model(self.source)
        essentials = original.essentials_of(model, original.load_tokenizer(self.source))
        plan, network = self._plan(essentials), original.image_network(model)
        del model  # so that the text weights' memory is free once they are mapped instead
        if self.folder and disk.keep(self.folder, essentials.write):
            essentials = Essentials.read(self.folder)
        return essentials, plan.cached() or plan.build(network)

    def _plan(self, essentials: Essentials) -> TowerPlan:
        facts = essentials.facts
        return TowerPlan(facts.fingerprint, facts.image_size, self.device, self.cache, self.fast)


def _place(source: str) -> Path:
    """A model's folder in the cache. A local model gets a new one whenever its files change."""
    scheme, _, local = source.partition(":")
    files = sorted(filter(Path.is_file, Path(local).iterdir())) if scheme == "local-dir" else []
    state = [(path.name, path.stat().st_size, path.stat().st_ctime_ns) for path in files]
    return Path(*(xxh3_64_hexdigest(repr(part).encode()) for part in (source, (FORMAT, state))))
