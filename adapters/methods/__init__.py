"""The methods that a task can name."""

from clipshift.adapters.core.method import Method
from clipshift.adapters.methods.auto.method import Auto
from clipshift.adapters.methods.cocoop import CoCoOp
from clipshift.adapters.methods.coop import CoOp
from clipshift.adapters.methods.plid.method import PLID
from clipshift.adapters.methods.swapprompt import SwapPrompt
from clipshift.adapters.methods.upl import UPL

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "swapprompt": SwapPrompt,
    "upl": UPL,
    "zero_shot": Method,
    "coop": CoOp,
    "cocoop": CoCoOp,
    "plid": PLID,
}
DEFAULT_METHOD = "auto"
