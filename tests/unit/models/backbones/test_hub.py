"""Downloads of pretrained weights from a server on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from fdd_cli.config.components import ModelConfig
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.models.backbones.image_text import IMAGE_TEXT_MODELS, ImageTextModel
from fdd_cli.utils.errors import FddError
from fdd_cli.utils.progress import Listener, use_listener
from tests.support.backbones import COMMIT, create_snapshot

REPOSITORY = "timm/test_resnet.r160_in1k"


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.events.append(self.path)
        if self.server.files is None:
            self.server.stopped.wait()
            return b""
        content = self.server.files.get(self.path.rpartition("/")[2], b"")
        self.send_response(200 if content else 404)
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{len(content):064x}"', "Content-Length": len(content)}
        for name, value in (headers if content else headers | {"X-Error-Code": "EntryNotFound"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A local hub that responds only if `files` is set. `events` lists its requests and fdd's log messages."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.events, server.files, server.stopped = [], None, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setitem(IMAGE_TEXT_MODELS, "tiny", ImageTextModel("made/tiny", "test_vit", 64))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        listener = Listener()
        listener.log_info = server.events.append
        with use_listener(listener):
            yield server
        server.stopped.set()
        server.shutdown()


def load_network(backbone):
    return build_backbone(ModelConfig(backbone=backbone, image_size=32)).trunks[0].network


@pytest.mark.parametrize("backbone", ["test_resnet", f"hf-hub:{REPOSITORY}"])
@pytest.mark.parametrize("filename", ["model.safetensors", "pytorch_model.bin"])
def test_download_is_logged_and_cached_weights_need_no_request(hub, backbone, filename):
    state = timm.create_model("test_resnet").state_dict()
    (safetensors.torch.save_file if filename == "model.safetensors" else torch.save)(state, filename)
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": {"classifier": "fc"}}
    hub.files = {filename: Path(filename).read_bytes(), "config.json": json.dumps(config).encode()}
    assert torch.equal(load_network(backbone).layer1[0].conv1.weight, state["layer1.0.conv1.weight"])
    assert hub.events[0].startswith("Downloading")
    assert REPOSITORY in hub.events[0]

    hub.events.clear()
    assert torch.equal(load_network(backbone).layer1[0].conv1.weight, state["layer1.0.conv1.weight"])
    assert hub.events == []


@pytest.mark.parametrize("backbone", ["test_resnet", "hf-hub:someone/custom", "tiny"])
def test_unresponsive_hub_fails_after_one_request(hub, backbone, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.3)
    with pytest.raises(FddError, match=r"Could not download .*Timeout"):
        load_network(backbone)
    assert hub.events[0].startswith("Downloading")
    assert len(hub.events) <= 2


def test_weights_outside_the_hub_are_logged_and_time_out(hub, monkeypatch, tmp_path):
    config = timm.models._registry._model_pretrained_cfgs["test_resnet"]
    monkeypatch.setattr(config, "hf_hub_id", None)
    monkeypatch.setattr(config, "url", f"{hub.url}/weights.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("fdd_cli.data.catalog.download.TIMEOUT_SECONDS", 0.3)
    with pytest.raises(FddError, match=r"Could not download .*weights\.pth"):
        load_network("test_resnet")
    assert hub.events[0] == f"Downloading the weights of test_resnet from {hub.url}/weights.pth."


def test_damaged_download_error_names_the_file(hub):
    (create_snapshot(REPOSITORY) / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(FddError, match=r"Delete .*model\.safetensors"):
        load_network("test_resnet")
