"""The methods that a task can name."""

from adapters.method import Method
from adapters.methods.swapprompt import SwapPrompt
from adapters.methods.upl import UPL
from adapters.methods.zero_shot import ZeroShot

METHODS: dict[str, type[Method]] = {
    "swapprompt": SwapPrompt,
    "upl": UPL,
    "zero_shot": ZeroShot,
}
DEFAULT_METHOD = "swapprompt"
