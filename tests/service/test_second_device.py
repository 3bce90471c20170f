"""The GPU's tour on a pretended device: no tensor is on the wrong one, and no row waits for it."""

from dataclasses import replace
from unittest import mock

import diskcache
import pytest
import torch

import clipshift
from benchmarks import stand_in
from benchmarks.gpu.tour import CLASSES, LABELS, Tour, pictures
from clipshift.service.cli.evaluation.library import Library
from tests.support.pretend_gpu import GPU, pretending
from tests.support.stand_ins import write_pictures

MODELS = "clipshift.service.worker.models"


def moved(tower):
    """As on a GPU, it takes the host's pixels."""
    return replace(tower, run=lambda pixels: tower.run(pixels).to(GPU))


@pytest.fixture
def pretended():
    on_cpu = stand_in.backbone()
    with pretending() as findings:
        backbone = stand_in.backbone(device=GPU)
        companions = {
            GPU: replace(stand_in.COMPANION, tower=moved(stand_in.COMPANION.tower)),
            on_cpu.device: stand_in.COMPANION,
        }
        with (
            mock.patch(
                f"{MODELS}.shared_backbone",
                lambda _, settings: on_cpu if settings.device == "cpu" else backbone,
            ),
            mock.patch(f"{MODELS}._companions", companions),
            clipshift.local() as shift,
        ):
            yield shift, findings


def test_the_pretence_notices_what_cuda_would():
    with pretending() as findings:
        here, there = torch.ones(3), torch.ones(3, device=GPU)
        assert (there[torch.tensor([0])] * torch.tensor(2.0) + here.to(there)).cpu().sum() == 9
        assert not findings.mix_ups and findings.waits.total() == 1
        _ = there + here, here[there.long()], (2 * there).numpy()
    assert findings.mix_ups.total() == 3


@pytest.mark.parametrize("part", ["methods", "engine", "cascade"])
def test_no_tensor_is_on_the_wrong_device(pretended, tmp_path, part):
    shift, findings = pretended
    rows = list(getattr(Tour(shift, small=True, folder=tmp_path), part)())
    assert not [row for row in rows if "FAILED" in row]
    assert findings.waits and not findings.mix_ups


@pytest.mark.parametrize(
    ("method", "options"), [("auto", {}), ("plid", {"without": [], "steps": 1})]
)
def test_a_batch_waits_for_the_device_no_more_often_than_one_image(
    pretended, tmp_path, method, options
):
    """In a served task, a loaded snapshot and the command line's cache; with views for `plid`."""
    shift, findings = pretended
    task = shift.create_task("t", CLASSES, method=method, options=options)
    task.add_examples(pictures(0, 6), LABELS * 2)
    task.save(tmp_path / "t.safetensors")
    task.change(frozen=True)  # so that no learning is counted
    task.adapt()
    loaded = clipshift.load(tmp_path / "t.safetensors")
    version = loaded._version
    library = Library(version.vocabulary.backbone, diskcache.Cache(tmp_path / "cache"))
    waits = []
    for start, count in ((100, 1), (200, 1), (300, 12)):
        paths = write_pictures(tmp_path, range(start, start + count))
        findings.waits.clear()
        task.classify(paths, adapt="off", explain=True)
        loaded.classify(paths, explain=True)
        list(library.read(paths, version.method.features))
        waits.append(findings.waits.copy())
    assert waits[1] and waits[2] == waits[1]
