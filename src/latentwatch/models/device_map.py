"""Converts a `device_map` to the form that logs store, and checks a stored one against this machine."""

from typing import Any

import torch

from latentwatch.records.model_description import DeviceMap

# Values that name no accelerator.
_PORTABLE_VALUES = ("cpu", "disk", "auto", "balanced", "balanced_low_0", "sequential")


def serialise_device_map(device_map: Any) -> DeviceMap | None:
    if isinstance(device_map, dict):
        return {name: value if isinstance(value, int) else str(value) for name, value in device_map.items()}
    return str(device_map) if isinstance(device_map, torch.device) else device_map


def is_device_map_available(device_map: DeviceMap) -> bool:
    """Return whether this machine has every device that `device_map` names."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    names: list[int | str] = [*_PORTABLE_VALUES]
    if accelerator is not None:
        indices = range(torch.accelerator.device_count())
        names += [accelerator.type, *indices, *(f"{accelerator.type}:{index}" for index in indices)]
    devices = device_map.values() if isinstance(device_map, dict) else [device_map]
    return all(device in names for device in devices)
