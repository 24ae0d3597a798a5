"""A second device, simulated on the CPU. It raises where CUDA or MPS would."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cpu", 1)
#: Functions that accept tensors on different devices.
_CROSS_DEVICE_FUNCTIONS = {
    "copy_",
    "_has_compatible_shallow_copy_type",
    "__set__",
    "is_same_size",
    "view_as",
    "expand_as",
}
_HOST_ONLY_FUNCTIONS = {"numpy", "__array__"}


def is_on_device(tensor):
    """Return whether `tensor` is on DEVICE. The flag is stored on the storage, so views and parameters share it."""
    return getattr(tensor.untyped_storage(), "is_on_second_device", False)


def _find_tensors(values):
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += _find_tensors(value)
    return tensors


class SecondDevice(TorchFunctionMode):
    operations = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__" and func.__self__ is Tensor.device and is_on_device(args[0]):
            return DEVICE
        if name in ("to", "cpu"):
            return self._move(func, args, kwargs)
        tensors = _find_tensors([*args, *kwargs.values()])
        has_device_input = any(map(is_on_device, tensors))
        if has_device_input and name not in _CROSS_DEVICE_FUNCTIONS:
            self._check_inputs(name, args, kwargs, tensors)
        result = func(*args, **kwargs)
        has_device_output = (
            has_device_input if kwargs.get("device") is None else torch.device(kwargs["device"]) == DEVICE
        )
        if has_device_output and name not in _CROSS_DEVICE_FUNCTIONS:
            for tensor in _find_tensors([result]):
                self._mark_as_on_device(tensor)
        return result

    def _check_inputs(self, name, args, kwargs, tensors):
        self.operations += 1
        assert name not in _HOST_ONLY_FUNCTIONS, "a tensor on the device was given to NumPy"
        assert kwargs.get("generator") is None, f"{name} got the CPU's generator"
        if name in ("__getitem__", "__setitem__") and is_on_device(args[0]):
            return
        # A CPU scalar is a valid operand, unless it is modified in place.
        modified = tensors[0] if name.endswith("_") and (name.startswith("__i") or not name.endswith("__")) else None
        on_host = [t for t in tensors if not is_on_device(t) and (t.dim() or t is modified or name == "stack")]
        assert not on_host, f"{name} mixes devices"

    def _mark_as_on_device(self, tensor):
        assert tensor.dtype != torch.float64, "MPS has no float64"
        tensor.untyped_storage().is_on_second_device = True

    def _move(self, func, args, kwargs):
        options = [*args[1:], *kwargs.values()]
        destinations = [
            torch.device(destination) == DEVICE
            for destination in options
            if isinstance(destination, str | torch.device)
        ]
        destinations += [is_on_device(other) for other in options if isinstance(other, Tensor)]
        is_moved_to_device = func.__name__ == "to" and (destinations[0] if destinations else is_on_device(args[0]))
        result = func(*args, **kwargs)
        if is_on_device(result) != is_moved_to_device:
            result = result.clone()
        if is_moved_to_device:
            self._mark_as_on_device(result)
        return result
