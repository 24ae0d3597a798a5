"""Dataset downloads from a server on the loopback interface."""

import bz2
import hashlib
import io
import json
import socket
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torchvision

from fdd_cli.data.catalog import registry
from tests.support.cli import run_fdd
from tests.support.datasets import list_pngs, make_dataset


@pytest.fixture
def server(monkeypatch):
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path.partition("?")[0])
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", len(content or b""))
            self.send_header("ETag", hashlib.sha1(content or b"").hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    resolve = socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", files
        http.shutdown()


def serve_office31(server, monkeypatch, per_class=2, has_path_traversal=False):
    url, files = server
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for domain in ("amazon", "webcam"):
            tar.add(make_dataset(Path("served", domain), per_class), f"{domain}/images")
        if has_path_traversal:
            tar.add(list_pngs("served")[0], "../../../escaped.png")
    files["/office.tar.gz"] = content.getvalue()
    small = replace(
        registry.CATALOG["office31"], domains={"amazon": 6, "webcam": 6}, class_count=3, origin=f"{url}/office.tar.gz"
    )
    monkeypatch.setitem(registry.CATALOG, "office31", small)


def list_downloaded():
    return [
        d["name"]
        for d in run_fdd("data", "list", "--data-root", "root", "--json").parse_json()["data_sets"]
        if d["present"]
    ]


def test_missing_named_domain_is_downloaded(server, monkeypatch):
    serve_office31(server, monkeypatch)
    assert list_downloaded() == []
    assert run_fdd("data", "check", "webcam", "--data-root", "root", "--json").parse_json()["domains"][0]["count"] == 6
    assert list_downloaded() == ["office31"]


@pytest.mark.parametrize("options", [{"per_class": 1}, {"has_path_traversal": True}, None])
def test_failed_download_leaves_no_files_and_names_the_destination(server, monkeypatch, options):
    serve_office31(server, monkeypatch, **options or {})
    if options is None:
        server[1].clear()
    run_fdd("data", "fetch", "office31", "--data-root", "root").assert_error(
        "Could not fetch", Path("root/office31"), f"from {server[0]}/office.tar.gz"
    )
    assert list_downloaded() == []
    assert not list(Path().rglob("escaped.png"))


@pytest.mark.parametrize("name", ["office31", "usps"])
def test_unresponsive_server_times_out(server, monkeypatch, name):
    monkeypatch.setattr("fdd_cli.data.catalog.download.TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/file"
        monkeypatch.setitem(registry.CATALOG, "office31", replace(registry.CATALOG["office31"], origin=url))
        monkeypatch.setattr(torchvision.datasets.USPS, "split_list", {"train": [url, "usps.bz2", "0"]})
        run_fdd("data", "fetch", name, "--data-root", "root").assert_error("timed out", "Download it yourself")


@pytest.mark.parametrize("is_intact", [True, False])
def test_torchvision_download_checksums_are_verified(server, monkeypatch, is_intact):
    url, files = server
    content = bz2.compress(b"1 " + b" ".join(b"%d:0.5" % i for i in range(256)))
    files["/usps"] = content if is_intact else content + b"!"
    checksum = hashlib.md5(content).hexdigest()
    splits = {split: [f"{url}/usps", name, checksum] for split, name in (("train", "usps.bz2"), ("test", "usps.t.bz2"))}
    monkeypatch.setattr(torchvision.datasets.USPS, "split_list", splits)
    for _ in range(2):  # The second attempt must not accept files that the first left.
        run_fdd("data", "fetch", "usps", "--data-root", "root", "--json").parse_json(status=0 if is_intact else 2)
    assert list_downloaded() == ["usps"] * is_intact


def test_hub_dataset_is_unpacked_into_class_directories(server, monkeypatch):
    import huggingface_hub.constants
    import pyarrow as pa
    import pyarrow.parquet

    url, files = server
    images = [{"bytes": file.read_bytes(), "path": None} for file in list_pngs(make_dataset(Path("served"), 2))[:4]]
    features = {"image": {}, "domain": {"dtype": "string"}, "label": {"names": ["Alarm_Clock", "../Bed"]}}
    table = pa.table({"image": images, "domain": ["Art", "Art", "Real World", "Real World"], "label": [0, 1, 0, 1]})
    pa.parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), "t"
    )
    files["/datasets/flwrlabs/office-home/resolve/main/data/t.parquet"] = Path("t").read_bytes()
    listing = [{"type": "file", "path": "data/t.parquet", "size": 1, "oid": "0"}]
    files["/api/datasets/flwrlabs/office-home/tree/main"] = json.dumps(listing).encode()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
    # The environment may set a timeout that is too large for a socket.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
    monkeypatch.setattr(
        huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    small = replace(registry.CATALOG["office-home"], domains={"art": 2, "real-world": 2}, class_count=2)
    monkeypatch.setitem(registry.CATALOG, "office-home", small)
    run_fdd("data", "fetch", "office-home", "--data-root", "root").assert_ok()
    checked = run_fdd("data", "check", "office-home/Real_World", "--data-root", "root", "--json").parse_json()
    assert checked["domains"][0]["per_class"] == {"Alarm_Clock": 1, "___Bed": 1}
