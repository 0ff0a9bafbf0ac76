"""What the runtimes on devices can run, known without having them installed."""

from interp.arithmetic.profiles import Runtime
from interp.devices import litert, micro
from interp.devices.objections import Device
from interp.errors import InputError

MICRO = Device("micro", "TFLite Micro", Runtime.MICRO, micro.objections, fixed_shapes=True)
LITERT = Device("litert", "LiteRT", Runtime.REFERENCE, litert.objections, fixed_shapes=False)
DEVICES = {device.name: device for device in (MICRO, LITERT)}


def device_named(name: str) -> Device:
    if name not in DEVICES:
        raise InputError(f"the target is {name!r}, but must be one of {', '.join(DEVICES)}")
    return DEVICES[name]
