"""The limits that docs/operations.md states. Each lies well above real use."""

from clipshift.service.errors import ServiceError

MB = 2**20

REQUEST_BYTES = 256 * MB  # a body of images
SNAPSHOT_BYTES = 950 * MB  # taken or imported. SQLite holds no larger value
SPEC_BYTES = 16 * MB  # any other body
SLOWEST_BYTES_PER_SECOND = 1024  # of a client that sends a body or reads a reply
IMAGE_BYTES = 64 * MB
IMAGE_PIXELS = 128_000_000
IMAGE_MEMORY = 2_100 * MB  # to decode one
ASPECT_RATIO = 100
IMAGES_PER_REQUEST = 256

CLASSES = 10_000
CANDIDATE_LABELS = 1_000  # of a request without a task, which embeds them while images wait
NAME_CHARACTERS = 200
TEXT_CHARACTERS = 1_000  # a template or a description
TEMPLATES = 100
DESCRIPTIONS = 64  # per class
PROMPTS = 100_000  # per task: each class in each template, and each description

TASKS = 1_000
SNAPSHOTS = 100  # per task
AUTOMATIC_SNAPSHOTS = 20  # besides those; the oldest gives way
LABELS = 20_000  # per task
RECENT_IMAGES = 1_024  # of a task's stream that it lists, whatever its buffer keeps
SUGGESTIONS = 200  # per request
SUGGESTED_IMAGES = 512  # per task, that are kept for their labels
IMAGES_PER_PAGE = 500


def check_labels(count: int) -> None:
    if count > LABELS:
        message = f"A task holds at most {LABELS:,} labelled images, and this would make {count:,}."
        raise ServiceError("limit_reached", message)
