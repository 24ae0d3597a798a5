"""Load batches in a background thread while the device computes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch
from torch import Tensor

_PREFETCH_COUNT = 4


def prefetch_batches[Key](
    read: Callable[[Key], np.ndarray], keys: Iterable[Key], device: torch.device
) -> Iterator[Tensor]:
    """Yield `read(key)` as a tensor on `device` for each of `keys`, in order."""

    def load_batch(key: Key) -> Tensor:
        batch = torch.from_numpy(read(key))
        if device.type != "cuda":
            return batch
        # A new thread defaults to device 0, and pinning there would create a CUDA context on another rank's GPU.
        with torch.cuda.device(device):
            return batch.pin_memory()

    executor = ThreadPoolExecutor(1)
    try:
        futures = (executor.submit(load_batch, key) for key in keys)
        pending = deque(islice(futures, _PREFETCH_COUNT))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result().to(device, non_blocking=device.type == "cuda")
    finally:
        executor.shutdown(cancel_futures=True)
