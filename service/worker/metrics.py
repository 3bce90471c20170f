"""The worker's Prometheus metrics. No label takes its values from users."""

from prometheus_client import CollectorRegistry, Counter, Histogram

REGISTRY = CollectorRegistry()

STAGE_SECONDS = Histogram(
    "clipshift_worker_stage_seconds",
    "Time per batch in each stage: wait (for the learner), encode, score, store.",
    ["stage"],
    registry=REGISTRY,
)
BATCH_SIZE = Histogram(
    "clipshift_batch_size",
    "Images per pass through an image tower.",
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256),
    registry=REGISTRY,
)
JOBS = Counter(
    "clipshift_worker_jobs",
    "Jobs by outcome: ok, or an error code.",
    ["outcome"],
    registry=REGISTRY,
)
CASCADE_ANSWERS = Counter(
    "clipshift_cascade_answers",
    "Images that tasks with a cascade answered, by the companion alone or with the model.",
    ["answered_by"],
    registry=REGISTRY,
)
LEARNER_STEPS = Counter("clipshift_learner_steps", "Gradient steps taken.", registry=REGISTRY)
LEARNER_UPDATES = Counter(
    "clipshift_learner_updates",
    "Updates by outcome: published, unchanged, interrupted, or why the version was withheld.",
    ["outcome"],
    registry=REGISTRY,
)
LEARNER_SECONDS = Histogram(
    "clipshift_learner_update_seconds",
    "Time per update, rests included.",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300),
    registry=REGISTRY,
)
PIXELS_MISSING = Counter(
    "clipshift_pixels_missing",
    "Times that the learner wanted views of an image whose pixels were gone.",
    registry=REGISTRY,
)
