import gc
import os
import shutil

import pytest
import torch
from hypothesis import settings

from tests.support.cli import run_train
from tests.support.datasets import make_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # huggingface_hub reads this when it is imported, which happens during collection.
    os.environ["HF_HUB_OFFLINE"] = "1"
    # As in the CLI: imports allocate millions of long-lived objects, which need no frequent collection.
    gc.set_threshold(100_000, 50, 100)


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Use temporary cache and data directories, and one thread."""
    home = tmp_path_factory.mktemp("home")
    os.environ.update(FDD_CACHE_DIR=str(home / "cache"), FDD_DATA_ROOT=str(home / "data"))
    # Subprocesses inherit this, so that their weights can be compared with this process's.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data") / "studio", per_class=60, seed=0)


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data") / "field", per_class=40, seed=1, shift=50)


@pytest.fixture(scope="session")
def run(source, target, tmp_path_factory):
    """A finished fine-tuned run. It is shared, so tests must not modify it."""
    out = tmp_path_factory.mktemp("runs") / "run"
    run_train(source, target, "--steps", 60, "--image-size", 28, "--holdout", 0.25, out=out).assert_ok()
    return out


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session")
def chromium():
    if not (executable := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        # Playwright already disables Chromium's background networking.
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(chromium):
    """A page with empty storage. A script error, a dialog, or a request for a remote URL fails the test."""
    errors = []
    with chromium.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        for event in ("pageerror", "dialog"):
            page.on(event, lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url))
        yield page
    assert not errors
