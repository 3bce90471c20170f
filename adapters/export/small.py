"""The companion and a small head, standing in for a whole version."""

from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.distil import Distilled, distil, landmarks
from clipshift.adapters.core.features import COMPANION, Features
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.core.small_head import SmallHead
from clipshift.adapters.core.version import Version
from clipshift.adapters.errors import NotExportable

FEWEST = 16  # images, below which the head is a guess and its agreement says nothing


class Small(Scorer):
    def __init__(self, head: SmallHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Features) -> Scores:
        logits = self.head(features[COMPANION])  # [B, C + 1], with "none of these" last
        classes = logits.shape[1] - 1
        fit = logits.softmax(1)[:, 0] if classes == 1 else None  # a lone class's score
        return Scores(logits[:, :classes], fit, logits.argmax(1) == classes)


def shrink(version: Version, buffer: Buffer) -> tuple[Small, Distilled]:
    if all(feature.name != COMPANION for feature in version.method.features):
        raise NotExportable(
            "--small needs the companion's features, which only auto keeps, and only with its "
            "option companion."
        )
    if (held := len(landmarks(version, buffer, FEWEST))) < FEWEST:
        raise NotExportable(
            f"--small learns from the images that the companion has seen. The snapshot holds "
            f"{held}, and it takes at least {FEWEST}; some hundreds are better."
        )
    distilled = distil(version, buffer)
    return Small(distilled.fit.head), distilled
