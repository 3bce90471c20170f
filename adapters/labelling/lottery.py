"""Each image's place in a draw that knows nothing but its id. Needs no torch."""

import hashlib

# Never suggested for teaching. Teaching takes the doubtful images, so a sample of what it has
# left would flatter the task.
KEPT_FOR_MEASURING = 0.25


def ticket(image_id: str) -> float:
    """From 0 to 1. The images with the lowest tickets are a fair sample of any set."""
    return int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8]) / 2**64
