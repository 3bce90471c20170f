"""The class embeddings that best stand in for a version, for programs that only have the model."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.features import MODEL
from clipshift.adapters.core.scoring import Linear
from clipshift.adapters.core.version import Version

# Images that are scored. Within these, as many as keep the fit to about a second.
FEWEST, MOST, CELLS = 256, 8192, 2**19
ITERATIONS = 40
RIDGE = 1e-3  # of the squared change in logits per unit of embedding, against the summed loss
CURVATURE = 0.1  # typical of the loss in a logit; it only speeds the search up


def linear_stand_in(version: Version, buffer: Buffer) -> Tensor:
    """[C, d] whose softmax comes closest to the version's on the images that the task holds."""
    classes, scale = version.state.tensors["classes"], version.vocabulary.backbone.logit_scale
    roles = buffer.roles(version.vocabulary.ids)
    # The user's examples first, then the newest of the stream.
    rows = torch.cat([mask.nonzero()[:, 0].flip(0) for mask in (roles.examples, roles.stream)])
    if type(version.scorer) is Linear or not len(rows):
        return classes
    count = FEWEST if version.scorer.costly else min(max(FEWEST, CELLS // len(classes)), MOST)
    sample = buffer.images[rows[:count]]
    images, wanted = sample.features[MODEL].float(), version.score_held(sample).logits.softmax(1)
    plain = scale * images @ classes.T

    # Only the classes that these images bring into play are changed, which bounds the search.
    in_play = (torch.maximum(wanted, plain.softmax(1)).amax(0) > 0.01).nonzero()[:, 0]
    # Searched along the images' principal axes, each scaled to the same curvature.
    _, strengths, axes = torch.linalg.svd(images, full_matrices=False)
    basis = axes.T * (CURVATURE * strengths.square() + RIDGE).rsqrt()  # [d, k]
    inputs, lengths = images @ basis, basis.square().sum(0)
    change = images.new_zeros(len(in_play), basis.shape[1], requires_grad=True)

    def loss() -> Tensor:
        change.grad = None
        logits = plain.index_add(1, in_play, inputs @ change.T)
        total = F.cross_entropy(logits, wanted, reduction="sum")
        total = total + RIDGE / 2 * (change.square() @ lengths).sum()
        total.backward()
        return total

    search = torch.optim.LBFGS(
        [change], max_iter=ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
    )
    if len(in_play):
        search.step(loss)
    return classes.index_add(0, in_play, change.detach() @ basis.T / scale)
