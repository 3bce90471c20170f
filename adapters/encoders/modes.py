"""A change to what torch does while a model is built. It holds for one thread's `with`."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode


class NoRandomStart(TorchFunctionMode):
    """Starts parameters at zero. Drawing them takes longer than loading the real ones."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in ("uniform_", "normal_", "kaiming_uniform_"):
            tensor = args[0] if args else kwargs["tensor"]
            tensor.detach().zero_()  # not left unset: a truncated normal would redraw for ever
            return tensor
        return func(*args, **kwargs)
