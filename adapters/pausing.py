"""Lets waiting requests have the device in the middle of a long calculation."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

Pause = Callable[[], None]


def never_pause() -> None:
    pass


class Pausing(TorchFunctionMode):
    """Calls `pause` before each tensor operation in its `with`.

    Only for pure maths: a request might be waiting for any lock that the code inside holds.
    """

    def __init__(self, pause: Pause) -> None:
        super().__init__()
        self._pause = pause

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self._pause()
        return func(*args, **kwargs or {})
