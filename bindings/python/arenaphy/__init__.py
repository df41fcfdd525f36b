"""Radio receivers, MIMO detectors, channels and link simulation, inside a memory budget."""

from . import _native, ops
from ._channels import Channel, Channels
from ._model import Model
from ._receiver import Plan, Receiver, Result, plan, rx
from ._simulation import Report, Uncoded, sim

__version__ = _native.VERSION
__all__ = [
    "Channel",
    "Channels",
    "Model",
    "Plan",
    "Receiver",
    "Report",
    "Result",
    "Uncoded",
    "ops",
    "plan",
    "rx",
    "sim",
]
