"""The comparator: Online Gaussian Adaptation (Fuchs, Zanella and De Vleeschouwer, 2025).

With the defaults of its authors' code. Unlike `auto`, it learns from a batch before it answers it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.selection import rank_within_class
from training.replay import BATCH

SHOTS = 8  # the surest images that each class keeps
POWER = 0.05  # on the Gaussians' likelihood


def oga(images: Tensor, text: Tensor) -> Tensor:
    """Logits [N, C] for a stream [N, d], from the classes' `text` [C, d] times the logit scale."""
    plain, width, answers = images @ text.T, images.shape[1], []
    guesses, doubts = plain.argmax(1), torch.special.entr(plain.softmax(1)).sum(1)
    for start in range(0, len(images), BATCH):
        seen = slice(start + BATCH)
        kept = (rank_within_class(guesses[seen], -doubts[seen]) < SHOTS).nonzero()[:, 0]
        members = F.one_hot(guesses[kept], len(text)).float()
        counts = members.sum(0)[:, None]
        # As in their code, empty places count towards a class's mean.
        means = (members.T @ images[kept] / SHOTS).where(counts >= 2, F.normalize(text))
        shrunk = torch.eye(width) / width
        if counts.max() > 2:
            covariance = (images[kept] - means[guesses[kept]]).T.cov()
            shrunk = (len(kept) - 1) * covariance / width + covariance.trace() * shrunk
        weights = torch.linalg.solve(shrunk, means.T)  # [d, C]
        likelihoods = images[start : start + BATCH] @ weights - (means.T * weights).sum(0) / 2
        answers.append(plain[start : start + BATCH] + POWER * likelihoods)
    return torch.cat(answers)
