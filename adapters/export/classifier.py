"""A scorer and the towers that it reads, as the bytes of one file."""

import json
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from onnx import ModelProto
from torch import Tensor, nn

from clipshift.adapters.core.features import Features, Images
from clipshift.adapters.core.method import Method
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.errors import NotExportable
from clipshift.adapters.export import graphs
from clipshift.adapters.export.towers import tower_graph
from clipshift.adapters.views import Views

PRODUCER = "clipshift"
# How every such file begins.
OPENING = ModelProto(ir_version=graphs.IR_VERSION, producer_name=PRODUCER).SerializeToString()
HELD_PROBES, RANDOM_PROBES = 128, 4  # images on which the scorer's graph is proven


def to_onnx(
    scorer: Scorer, method: Method, held: Images, notes: Mapping[str, object], cache: Path | None
) -> bytes:
    """`held` are some of the task's images. `notes` join `labels` in the metadata, as JSON."""
    scoring, features = scorer_graph(scorer, method, held), {f.name: f for f in method.features}
    backbone = method.vocabulary.backbone
    towers = [tower_graph(features[read.name], backbone, cache) for read in scoring.graph.input]
    model = graphs.join(towers, scoring)
    model.producer_name, model.producer_version = PRODUCER, metadata.version("clipshift")
    notes = {"labels": list(method.vocabulary.ids), **notes}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in notes.items()})
    return model.SerializeToString()


def scorer_graph(scorer: Scorer, method: Method, held: Images) -> ModelProto:
    """From the features that it reads, by their names, to the file's outputs."""
    if any(part.costly for part in scorer.modules() if isinstance(part, Scorer)):
        raise NotExportable(
            "its method writes new prompts for every image, so each answer needs the text tower, "
            "which the file does not hold. coop learns from the same labels, and exports."
        )
    probes = _Watched(_probes(method, held))
    with torch.no_grad():
        has_fit = scorer(probes).fit is not None
    if drawn := [f.name for f in method.features if isinstance(f, Views) and f.name in probes.read]:
        raise NotExportable(
            f"each answer needs random augmentations of the image ({drawn[0]}), which a file "
            'cannot draw. Teach a task that has the option "views": 0.'
        )
    inputs = {name: rows for name, rows in probes.items() if name in probes.read}
    outputs = ["scores", "none_of_these", *["fit"] * has_fit]
    return graphs.trace(_Outputs(scorer, list(inputs)), inputs, outputs)


def _probes(method: Method, held: Images) -> Features:
    """Spread over the task's own images, of which it may have none, and some random ones."""
    own = held[:: max(1, len(held) // HELD_PROBES)].inputs(method.features)
    chance = torch.Generator().manual_seed(0)
    return {
        name: torch.cat(
            [rows, F.normalize(torch.randn(RANDOM_PROBES, rows.shape[1], generator=chance))]
        )
        for name, rows in own.items()
    }


class _Watched(dict[str, Tensor]):
    """Notes which features a scorer reads. The towers of the others stay out of the file."""

    def __init__(self, features: Features) -> None:
        super().__init__(features)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        return super().__getitem__(name)


class _Outputs(nn.Module):
    """A scorer from plain tensors to plain tensors."""

    def __init__(self, scorer: Scorer, names: Sequence[str]) -> None:
        super().__init__()
        self.scorer, self.names = scorer, names

    def forward(self, *features: Tensor) -> tuple[Tensor, ...]:
        scores: Scores = self.scorer(dict(zip(self.names, features, strict=True)))
        never = torch.zeros_like(scores.logits[:, 0], dtype=torch.bool)
        outputs = scores.probabilities, never if scores.rejected is None else scores.rejected
        return outputs if scores.fit is None else (*outputs, scores.fit)
