"""What the maths refuses, in words meant for the user."""


class ModelError(Exception):
    """A model cannot be loaded, or cannot be used correctly."""


class InvalidTask(Exception):
    """A task's classes, template or options do not suit its model or method."""
