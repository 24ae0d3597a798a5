"""The base class of modules that are fitted in closed form."""

from torch import Tensor, nn


class FittedModule(nn.Module):
    """A module whose buffers are the top-level entries of `state`. `widths` are the feature widths of the trunks."""

    def __init__(self, widths: list[int], state: dict[str, Tensor]) -> None:
        super().__init__()
        self.widths = widths
        for name, tensor in state.items():
            if "." not in name:
                self.register_buffer(name, tensor)
