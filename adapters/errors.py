"""What the maths refuses, in words meant for the user."""


class ModelError(Exception):
    """A model cannot be loaded, or cannot be used correctly."""


class InvalidTask(Exception):
    """A task's classes, template or options do not suit its model or method."""


class InvalidSnapshot(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(f"This is not a usable clipshift snapshot: {cause}")


class SnapshotMismatch(Exception):
    """A snapshot is sound, but not for this model or this release."""


class NotExportable(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(f"This task cannot be exported: {cause}")
