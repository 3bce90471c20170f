"""From a buffer to a head that answers for it, in time linear in the buffer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from clipshift.adapters.core.anything import margin_unit
from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.methods.auto.blending import Blends
from clipshift.adapters.methods.auto.buffer import choose_anchors, prepare
from clipshift.adapters.methods.auto.geometry import survey
from clipshift.adapters.methods.auto.head import Head, Memory
from clipshift.adapters.methods.auto.network import Buffer, Refiner, Verdict
from clipshift.adapters.methods.auto.outsiders import background_rows, worth_learning
from clipshift.adapters.methods.auto.panel import Panel
from clipshift.adapters.pausing import Pause, never_pause

WARM_UP = 16  # images before a task without labels leaves zero-shot
GOOD_MARGIN = 2.0
DIFFIDENCE = 0.2  # the factor on the logits of names that say nothing
BOLD = (1.0, 0.2, 0.0, 1.0)  # the dials for an even mix of clean clusters
UNNAMED = (0.0, 0.0, 0.7, 1.0)  # and for weak names, under which zero-shot is noise
REFINER_ALONE = (0.0, 0.0, 0.0, 1.0)  # since labels of one class give a regression nothing to fit
LOOSE, CLEAN = 0.75, 0.85  # cohesions


class Refinement(NamedTuple):
    head: Head
    memory: Memory
    rows: Tensor  # [M] the images that are remembered
    panel: Panel


@torch.no_grad()
def refine(
    refiner: Refiner,
    views: Sequence[Tensor],
    labels: Tensor,
    text: Tensor,
    generic: Tensor,
    pause: Pause = never_pause,
) -> Refinement:
    """`views` are unit embeddings [N, d], the model's first, and `labels` [N] the user's.

    The classes' `text` [C, d] and the `generic` words [G, d] are times the logit scale.
    """
    kept = worth_learning(views[0], labels, text, generic, pause)
    kept[0] |= ~kept.any()  # geometry needs an image, even if all are background
    rows = kept.nonzero()[:, 0]
    if not kept.all():
        views = [view[rows] for view in views]
    given = labels[rows].clamp_min(UNLABELLED)
    anchors = choose_anchors(given)
    geometry, landmarks, places = survey(views, anchors, pause)
    witnesses, hunch, buffer = prepare(views[0], given, places, anchors, text, generic, pause)
    consensus, verdict, minds = refiner(buffer, pause)
    panel = Panel.of(buffer, minds[-1].logits, verdict)

    margins = witnesses.names.margins(buffer.case.zero_shot[anchors], views[0][anchors])
    unit = text.new_tensor(margin_unit(generic))
    # Names that even the images that fit best hardly prefer to generic words are probably codes.
    weakness = verdict.weakness + 1.5 * (GOOD_MARGIN - margins.quantile(0.75) / unit).relu()
    warming_up = len(given) < WARM_UP and not panel.taught
    verdict = replace(verdict, weakness=weakness * (not warming_up))
    named = (0.5 - weakness).clamp(0, 1) * (not warming_up)
    taught = len(given[given >= 0].unique())
    dials, sharpness = refiner.restraint(panel.signs[None], panel.taught[None])
    dials = dials.lerp(dials.new_tensor(BOLD), _boldness(buffer, verdict) * (not taught))
    dials = dials.lerp(dials.new_tensor(UNNAMED if taught > 1 else REFINER_ALONE), 1 - named)
    # Weak names would name whole clusters by luck. Only labels can then move the answers, and
    # those sound sure only once half of the classes have some.
    blends = Blends.of(panel, dials, say=1.0 if taught else named)
    grounds = named.clamp_min(min(1.0, 2 * taught / len(text)))
    sureness = 1.0 if warming_up else DIFFIDENCE + grounds * (sharpness - DIFFIDENCE)
    blend, offsets = (sureness * each[0] for each in blends)
    head = Head(geometry, witnesses, hunch, consensus.regression, verdict, blend, unit, offsets)

    background = background_rows(labels.masked_fill(kept, UNLABELLED))
    remembered = torch.cat([rows[anchors], background])

    def padded(facts: Tensor) -> Tensor:
        return torch.cat([facts, facts.new_zeros(len(background), *facts.shape[1:])])

    memory = Memory(
        regions=padded(landmarks.regions),
        votes=padded(consensus.ballots.votes),
        choices=padded(consensus.ballots.choices),
        margins=padded(margins),
        labels=labels[remembered],
    )
    return Refinement(head, memory, remembered, panel)


def _boldness(buffer: Buffer, verdict: Verdict) -> Tensor:
    """On real streams, more than on simulated ones, evenly mixed clean clusters are the classes."""
    clean = ((buffer.cohesion - LOOSE) / (CLEAN - LOOSE)).clamp(0, 1)
    return verdict.evenness.sigmoid().square() * clean
