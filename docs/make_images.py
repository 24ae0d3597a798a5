"""Run the commands of walkthrough.md in a temporary directory, and save its screenshots.

It needs Chromium and the test extra. The labels that it enters are the demo data's true labels.
"""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from fdd_cli.cli.app import app
from fdd_cli.data.catalog.digits import read_demo

DOCS = Path(__file__).resolve().parent


def read_commands():
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / "walkthrough.md").read_text(encoding="utf-8"), re.DOTALL)
    return [shlex.split(line, comments=True)[1:] for block in blocks for line in block.splitlines()]


def read_demo_labels():
    return {sample.path: sample.label for sample in read_demo("demo/handwritten").samples}


def save_screenshot(page, name, height):
    page.set_viewport_size({"width": 1200, "height": height})
    page.screenshot(path=DOCS / "images" / f"{name}.png")


def label_all(page, name=None):
    labels = read_demo_labels()
    for i in range(page.locator("#strip button").count()):
        if name and i == 7:
            save_screenshot(page, name, 740)
        page.keyboard.press(labels[page.get_attribute("#picture", "title")])
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(download.value.suggested_filename)


def run_command(page, args):
    print(f"\n$ fdd {shlex.join(args)}")
    app(args, standalone_mode=False)
    run = Path(args[1]).absolute()
    if args[0] == "report":
        is_comparison = len(args) > 2
        page.goto((Path(args[-1]).absolute() if is_comparison else run / "report.html").as_uri())
        save_screenshot(page, "differences" if is_comparison else "report", 800)
    elif "--label-these" in args:
        page.goto((run / "label-these.html").as_uri())
        label_all(page)
    elif args[0] == "review":
        page.goto((run / "review.html").as_uri())
        page.get_by_role("link", name="Classes").click()
        save_screenshot(page, "classes", 470)
        page.get_by_role("link", name="Label").click()
        label_all(page, "label")


if __name__ == "__main__":
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page()
        for command in read_commands():
            run_command(page, command)
