"""From a buffer to a head that answers for it, in time linear in the buffer."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from clipshift.adapters.core.anything import margin_unit
from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.methods.auto.buffer import choose_anchors, prepare
from clipshift.adapters.methods.auto.cells import BLOCK
from clipshift.adapters.methods.auto.geometry import survey
from clipshift.adapters.methods.auto.head import Head, Memory
from clipshift.adapters.methods.auto.network import Refiner, Verdict
from clipshift.adapters.methods.auto.outsiders import background_rows, worth_learning
from clipshift.adapters.pausing import Pause, never_pause

WARM_UP = 16  # images before a task without labels leaves zero-shot
GOOD_MARGIN = 2.0
HEDGED_CLASSES = 4  # with fewer, an even mix cannot be told from one class cut into pieces
CAUTION = 25  # zero-shot's weight against the refiner's, where it sees one class alone


@torch.no_grad()
def refine(
    refiner: Refiner,
    views: Sequence[Tensor],
    labels: Tensor,
    text: Tensor,
    generic: Tensor,
    pause: Pause = never_pause,
) -> tuple[Head, Memory, Tensor]:
    """Also returns the rows [M] that are remembered.

    `views` are unit embeddings [N, d], the model's first, and `labels` [N] the user's. The classes'
    `text` [C, d] and the `generic` words [G, d] are times the logit scale.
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
    consensus, verdict, _ = refiner(buffer, pause)
    images = views[0][anchors]
    margins = witnesses.names.margins(buffer.case.zero_shot[anchors], images)
    unit = text.new_tensor(margin_unit(generic))
    # Names that even the images that fit best hardly prefer to generic words are probably codes.
    doubt = 1.5 * (GOOD_MARGIN - margins.quantile(0.75) / unit).relu()
    verdict = replace(verdict, weakness=verdict.weakness + doubt)
    verdict, blend = _restrained(verdict, given, images, text)
    head = Head(geometry, witnesses, hunch, consensus.regression, verdict, blend, unit)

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
    return head, memory, remembered


def _restrained(
    verdict: Verdict, labels: Tensor, images: Tensor, text: Tensor
) -> tuple[Verdict, Tensor]:
    """The verdict as it is acted on, and the head's `blend`. `images` [A, d] are the anchors."""
    classes = len(text)
    none, one = torch.zeros_like(verdict.trust), torch.ones_like(verdict.trust)
    taught = min(1.0, 2 * len(labels[labels >= 0].unique()) / classes)
    if len(labels) < WARM_UP and not taught:
        verdict = replace(verdict, trust=none, weakness=none, sharpness=one)
        return verdict, torch.stack([one, none, none])
    # Weak names would name whole clusters by luck. Only labels can then move the answers.
    named = (0.5 - verdict.weakness).clamp(0, 1)
    # The refiner is too sure of itself on kinds of image that it was not trained on. So without
    # labels it is hedged: with the hunch if the classes seem evenly mixed, else with zero-shot.
    even = verdict.evenness.sigmoid() * (classes >= HEDGED_CLASSES)
    hedged = named * (1 - taught) * (classes >= HEDGED_CLASSES)
    blend = torch.stack([one, hedged * even.square(), hedged * (1 - even) / 2])
    if not taught:  # only labels can tell a few classes from one class cut into pieces
        guesses = torch.cat([(block @ text.T).argmax(1) for block in images.split(BLOCK)])
        agreement = (guesses.bincount() / len(guesses)).square().sum()  # of two random guesses
        blend[2] += named * CAUTION * agreement.square() * (1 - even)
    say = named.clamp_min(taught)
    sharpness = verdict.sharpness * (0.2 + 0.8 * say)  # nor may they sound sure
    return replace(verdict, trust=verdict.trust * say, sharpness=sharpness), blend / blend.sum()
