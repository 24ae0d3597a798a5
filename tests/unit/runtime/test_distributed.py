import pytest
import torch
import torch.distributed as dist

from fdd_cli.runtime import distributed
from fdd_cli.utils.errors import InputError

CUDA = torch.device("cuda", 0)


def test_failing_gpu_rank_aborts_the_process_group(monkeypatch):
    calls = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: calls.append("waited"))
    monkeypatch.setattr(dist.distributed_c10d, "_abort_process_group", lambda: calls.append("aborted"))
    with pytest.raises(InputError), distributed.join_process_group(CUDA):
        raise InputError("an error on one rank")
    assert calls == ["aborted"]
