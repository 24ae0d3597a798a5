import pytest
import torch

from tests.support.second_device import DEVICE, SecondDevice


@pytest.mark.parametrize(
    "operation",
    [
        lambda on_device, on_host: on_device + on_host,
        lambda on_device, on_host: on_host[on_device.long()],
        lambda on_device, on_host: on_device[:1].numpy(),
        lambda on_device, on_host: torch.nn.Linear(2, 2)(on_device),
        lambda on_device, on_host: torch.nn.Linear(2, 2).to(on_device.device)(on_device.cpu()),
    ],
)
def test_simulated_device_rejects_cross_device_operations(operation):
    with SecondDevice(), pytest.raises(AssertionError):
        operation(torch.zeros(2).to(DEVICE), torch.zeros(2))
