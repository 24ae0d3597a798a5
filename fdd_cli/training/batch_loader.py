"""Transfer of a sampler's rows to the device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fdd_cli.data.cache import ArrayView
from fdd_cli.runtime.prefetch import prefetch_batches

_RESIDENT_BYTES = 2**28


class BatchLoader:
    """Keeps `rows` on the device if they fit, and otherwise streams them from the memory-mapped cache."""

    def __init__(self, rows: ArrayView, device: torch.device) -> None:
        self.rows, self.device = rows, device
        max_bytes = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else _RESIDENT_BYTES
        self.resident = torch.from_numpy(rows.read()).to(device) if rows.nbytes <= max_bytes else None

    def iter_batches(self, indices: np.ndarray) -> Iterator[Tensor]:
        """Yield one batch for each row of `indices` (steps, batch size)."""
        if (resident := self.resident) is None:
            return prefetch_batches(self.rows.read, indices, self.device)
        return (resident.index_select(0, batch) for batch in torch.from_numpy(indices.copy()).to(self.device))
