"""Gives a version its cascade: a small head, and the bar below which the full model is worth it."""

from dataclasses import replace

import torch
from torch import Tensor

from clipshift.adapters.core import cascade
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.cascade import WEIGHT, Bar
from clipshift.adapters.core.distil import chances, distil, landmarks
from clipshift.adapters.core.features import COMPANION
from clipshift.adapters.core.version import Version
from clipshift.adapters.pausing import Pause, never_pause

WARM_UP = 512  # images that the full model answers before the companion answers any
LANDMARKS = 1024
FOREIGN = 0.25  # an image with a lower fit is the full model's business, whatever the threshold
NOVEL = 0.01  # the share of the stream that is taken for novel, for lying furthest from the rest
SETTLING = 192  # images of the stream for which a new kind is learned before it is answered
# The regret that deferring an image must save, among all the landmarks and among the newest.
PRICES = {LANDMARKS: 0.06, 64: 0.15}
LEAST_AGREEMENT = 2 / 3  # even with a teacher that is torn itself
HALF_LIFE = 256  # landmarks, after which one counts half in the agreement


def with_cascade(version: Version, buffer: Buffer, pause: Pause = never_pause) -> Version:
    """The same version, if it should have no cascade or has one, or the companion is never sure."""
    wanted = version.method.cascades and version.cascade is None
    if not wanted or len(landmarks(version, buffer, LANDMARKS)) < WARM_UP:
        return version
    fit, images, teacher = distil(version, buffer, pause, LANDMARKS, FOREIGN)
    # The buffer leans towards doubtful images. Under these weights it is the stream again.
    weights = images.feature(WEIGHT, 1)[:, 0].float().clamp_min(1)
    settled = (weights.flip(0).cumsum(0) > SETTLING).sum()
    familiarity = _quantile(fit.familiarity, weights, NOVEL)
    familiar = fit.familiarity >= familiarity

    (best, margins), believed = cascade.lead(fit.logits), chances(teacher, FOREIGN)
    gaps = believed.amax(1) - believed.gather(1, best[:, None])[:, 0]
    # Squared, since where the teacher is torn the small head is right as often as it is.
    regrets, agrees = gaps.square(), gaps == 0
    ages = torch.arange(len(images), device=weights.device).flip(0)
    says = familiar * weights * 0.5 ** (ages / HALF_LIFE)
    # At any one margin the buffer is a fair sample, so regrets need no weights and their noise.
    bars = [_best_cut(margins[-n:], (familiar * (regrets - p))[-n:]) for n, p in PRICES.items()]
    bars.append(_lowest_cut(margins, says * (agrees.float() - LEAST_AGREEMENT)))
    margin = torch.stack(bars).amax()
    if not (says := says * (margins > margin)).any():
        return version

    bar, agreement = Bar(margin, familiarity, settled), (says * agrees).sum() / says.sum()
    learned = cascade.pack(fit.head, images.features[COMPANION], bar, agreement)
    return replace(version, state=replace(version.state, tensors=version.state.tensors | learned))


def _best_cut(margins: Tensor, gains: Tensor) -> Tensor:
    """The margin up to which the images' `gains` [N] add up to the most, and at least zero."""
    margins, order = margins.sort()
    most, place = gains[order].cumsum(0).max(0)
    return margins[place].clamp_min(0) * (most > 0)


def _lowest_cut(margins: Tensor, credits: Tensor) -> Tensor:
    """The lowest margin above which the images' `credits` [N] leave no debt."""
    margins, order = margins.sort()
    solvent = credits[order].flip(0).cumsum(0).flip(0) > 0
    in_debt = (~solvent).cumprod(0).bool()  # the lowest margins, up to the first that is solvent
    return margins.masked_fill(~in_debt, 0).amax()


def _quantile(values: Tensor, weights: Tensor, share: float) -> Tensor:
    values, order = values.sort()
    return values[(weights[order].cumsum(0) < share * weights.sum()).sum()]
