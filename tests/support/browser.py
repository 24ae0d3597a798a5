"""Drive the HTML pages in Playwright, and parse their contents."""

import html
import json
import re
from pathlib import Path


def open_page(page, file):
    page.goto(Path(file).absolute().as_uri())


def get_displayed_path(page):
    return page.locator("#picture").get_attribute("title")


def save_labels(page):
    """Press Ctrl+S, save the download in the working directory, and return its path."""
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    file = Path(download.value.suggested_filename)
    download.value.save_as(file)
    return file


def read_page_data(file):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', Path(file).read_text(encoding="utf-8"))[1])


def fits_mobile_viewport(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def read_page_text(file):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", Path(file).read_text(encoding="utf-8"))).split())


def read_image_paths(file, after, before):
    return re.findall(r'title="([^"]*)"', Path(file).read_text(encoding="utf-8").split(after)[1].split(before)[0])
