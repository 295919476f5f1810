"""Encodes a fitted detector's attributes as JSON and arrays, without functions or pickle."""

import sys
from collections import OrderedDict
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from latentwatch.detectors.stored_names import (
    PACKAGE,
    get_attribute_names,
    get_current_path,
    get_stored_class,
)
from latentwatch.errors import LatentwatchError

_LIBRARY_PREFIXES = ("sklearn.", "torch.nn.modules.")


class StateCodec:
    """Supports data, built-in classes, scikit-learn estimators, torch modules and the detector's classes.

    Args:
        home_module: The module that defines the detector. It is stored as "", since the module name of
            a plugin file depends on the file's path.
        arrays: The arrays that encoded values refer to, by name. `encode` adds to them.
    """

    def __init__(self, home_module: str, arrays: dict[str, np.ndarray]) -> None:
        self._home_module, self.arrays = home_module, arrays

    def encode(self, value: Any) -> Any:
        """Return `value` as JSON data, or raise `LatentwatchError` if its type is unsupported."""
        cls = type(value)
        if isinstance(value, np.generic):
            return self.encode(value.item())
        if value is None or cls in (bool, int, float, str):
            return value
        if cls is list:
            return list(map(self.encode, value))
        if cls in (tuple, set):
            return {cls.__name__: self.encode(list(value))}
        if cls is dict:
            return {"keys": self.encode(list(value)), "values": self.encode(list(value.values()))}
        if cls is OrderedDict:
            return {"ordered_dict": self.encode(dict(value))}
        if cls is np.ndarray and value.dtype.kind in "biuf":
            self.arrays[name := str(len(self.arrays))] = np.array(value, order="C")
            return {"array": name}
        if cls is type and issubclass(value, np.number):
            return {"dtype": np.dtype(value).name}
        if cls.__module__ in ("torch", "torch.nn.parameter") and (data := self._encode_torch_value(value)):
            return data
        if self._is_supported(cls) and hasattr(value, "__dict__") and "<locals>" not in cls.__qualname__:
            module, name = self._get_stored_path(cls)
            return {"module": module, "class": name, "attributes": self.encode(get_state(value))}
        raise LatentwatchError(
            f"holds a {cls.__name__}, which cannot be saved. Use NumPy arrays, tensors, torch modules, "
            "numbers, strings, lists and dicts."
        )

    def decode(self, data: Any) -> Any:
        """Invert `encode`. Raise `ValueError` if `data` names an unsupported class."""
        match data:
            case list():
                return list(map(self.decode, data))
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"set": items}:
                return set(self.decode(items))
            case {"keys": keys, "values": values}:
                return dict(zip(self.decode(keys), self.decode(values), strict=True))
            case {"ordered_dict": items}:
                return OrderedDict(self.decode(items))
            case {"array": name}:
                return self.arrays[name]
            case {"dtype": name}:
                return np.dtype(name).type
            case {"torch": _}:
                return self._decode_torch_value(data)
            case dict():
                cls = self._resolve_class(data["module"] or self._home_module, data["class"])
                instance: object = object.__new__(cls)
                set_state(instance, self.decode(data["attributes"]))
                return instance
        return data

    def _encode_torch_value(self, value: Any) -> Any:
        import torch

        if isinstance(value, torch.dtype):
            return {"torch": "dtype", "name": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"torch": "device", "name": str(value)}
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided:
            return None
        tensor = value.detach().cpu()
        return {
            "torch": "parameter" if isinstance(value, torch.nn.Parameter) else "tensor",
            # NumPy has no bfloat16, and float32 holds each of its values exactly.
            "data": self.encode((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()),
            "to": self.encode([value.device, value.dtype]),
            "requires_grad": value.requires_grad,
        }

    def _decode_torch_value(self, data: Any) -> Any:
        import torch

        if data["torch"] == "dtype":
            if not isinstance(dtype := vars(torch).get(data["name"]), torch.dtype):
                raise ValueError(f"{data['name']} is not a torch dtype")
            return dtype
        if data["torch"] == "device":
            device = torch.device(data["name"])
            is_available = device.type == "cpu" or (
                device.type == getattr(torch.accelerator.current_accelerator(True), "type", None)
                and (device.index or 0) < torch.accelerator.device_count()
            )
            return device if is_available else torch.device("cpu")
        tensor = torch.tensor(self.decode(data["data"])).to(*self.decode(data["to"]))
        return torch.nn.Parameter(tensor, data["requires_grad"]) if data["torch"] == "parameter" else tensor

    def _get_stored_path(self, cls: type) -> tuple[str, str]:
        if stored_class := get_stored_class(cls):
            module, _, name = stored_class.path.partition(":")
            return PACKAGE + module, name
        return "" if cls.__module__ == self._home_module else cls.__module__, cls.__qualname__

    def _resolve_class(self, module: str, name: str) -> type:
        if module.startswith(PACKAGE):
            path = get_current_path(f"{module}:{name}")
        else:
            is_importable = module == self._home_module or module.startswith(_LIBRARY_PREFIXES)
            path = f"{module}:{name}" if is_importable else None
        cls = resolve_name(path) if path else None
        if not (isinstance(cls, type) and self._is_supported(cls)):
            raise ValueError(f"{module}.{name} is not a class that a saved detector may contain")
        return cls

    def _is_supported(self, cls: type) -> bool:
        if cls.__module__.startswith(PACKAGE):
            return get_stored_class(cls) is not None
        if cls.__module__.startswith(_LIBRARY_PREFIXES):
            return issubclass(cls, BaseEstimator) or _is_torch_module(cls)
        return cls.__module__ == self._home_module


def get_state(instance: Any) -> dict[str, object]:
    """Return the attributes of `instance` by their stored names."""
    cls = type(instance)
    # Recurrent torch modules hold weak references, which `__getstate__` drops and `__setstate__` rebuilds.
    attributes = instance.__getstate__() if _is_torch_module(cls) else vars(instance)
    stored_names = get_attribute_names(cls)
    if cls.__module__.startswith(PACKAGE) and (unlisted := attributes.keys() - stored_names.keys()):
        raise LatentwatchError(f"{cls.__name__}.{min(unlisted)} has no stored name in stored_names.py.")
    state = {stored_names.get(name, name): value for name, value in attributes.items()}
    if len(state) < len(attributes):
        reserved = ", ".join(sorted(attributes.keys() & set(stored_names.values()) - stored_names.keys()))
        raise LatentwatchError(f"{cls.__name__} must rename {reserved}: its base class reserves that name.")
    return state


def set_state(instance: Any, state: dict[str, object]) -> None:
    """Set the attributes that `get_state` returned."""
    names = {stored_name: name for name, stored_name in get_attribute_names(type(instance)).items()}
    attributes = {names.get(stored_name, stored_name): value for stored_name, value in state.items()}
    if _is_torch_module(type(instance)):
        instance.__setstate__(attributes)
    else:
        vars(instance).update(attributes)


def _is_torch_module(cls: type) -> bool:
    return "torch" in sys.modules and issubclass(cls, sys.modules["torch"].nn.Module)
