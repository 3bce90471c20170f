"""The methods that a task can name."""

from adapters.method import Method
from adapters.methods.auto import Auto
from adapters.methods.cocoop import CoCoOp
from adapters.methods.coop import CoOp
from adapters.methods.plid import PLID
from adapters.methods.swapprompt import SwapPrompt
from adapters.methods.upl import UPL
from adapters.methods.zero_shot import ZeroShot

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "swapprompt": SwapPrompt,
    "upl": UPL,
    "zero_shot": ZeroShot,
    "coop": CoOp,
    "cocoop": CoCoOp,
    "plid": PLID,
}
DEFAULT_METHOD = "auto"
