"""The catalog of named public datasets, and their locations on disk."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from fdd_cli.data.classes import normalize_class_name


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    #: The directory under the data root. Other spellings of the name also match.
    directory_name: str
    #: The image count of each domain.
    domains: dict[str, int]
    class_count: int
    megabytes: int
    credit: str
    #: A Hugging Face dataset ID, the URL of an archive, or "torchvision".
    origin: str

    @property
    def is_digits(self) -> bool:
        return self.origin == "torchvision"

    @property
    def download_url(self) -> str:
        """Where a user can download the dataset manually."""
        if self.is_digits:
            return f"the addresses in torchvision.datasets.{self.directory_name}"
        return self.origin if "://" in self.origin else f"https://huggingface.co/datasets/{self.origin}"

    def get_domain_name(self, domain: str) -> str:
        return self.name if self.is_digits else f"{self.name}/{domain}"


_OFFICE31_URL = (
    "https://drive.usercontent.google.com/download?id=0B4IapRTv9pJ1WGZVd1VDMmhwdlE"
    "&resourcekey=0-gNMHVtZfRAyO_t2_WrOunA&export=download&confirm=t"
)
_OFFICE_HOME_ID = "flwrlabs/office-home"
_OFFICE31 = {"amazon": 2817, "dslr": 498, "webcam": 795}
_OFFICE_HOME = {"art": 2427, "clipart": 4365, "product": 4439, "real-world": 4357}
_DOMAINNET = {"clipart": 48_129, "infograph": 51_605, "painting": 72_266, "quickdraw": 172_500}
_DOMAINNET |= {"real": 172_947, "sketch": 69_128}

CATALOG = {
    entry.name: entry
    for entry in (
        CatalogEntry("office31", "office31", _OFFICE31, 31, 77, "Saenko et al. 2010", _OFFICE31_URL),
        CatalogEntry("office-home", "office-home", _OFFICE_HOME, 65, 1200, "Venkateswara et al. 2017", _OFFICE_HOME_ID),
        CatalogEntry("domainnet", "domainnet", _DOMAINNET, 345, 18_000, "Peng et al. 2019", "wltjr1007/DomainNet"),
        CatalogEntry("mnist", "MNIST", {"mnist": 70_000}, 10, 12, "LeCun et al. 1998", "torchvision"),
        CatalogEntry("usps", "USPS", {"usps": 9298}, 10, 9, "Hull 1994", "torchvision"),
        CatalogEntry("svhn", "SVHN", {"svhn": 99_289}, 10, 250, "Netzer et al. 2011", "torchvision"),
    )
}
DEMO_DOMAINS = ("demo/printed", "demo/handwritten")


def get_data_root(explicit_root: str | None) -> Path:
    root = explicit_root or os.environ.get("FDD_DATA_ROOT") or platformdirs.user_data_dir("fdd")
    return Path(root).expanduser().absolute()


def get_domain_names() -> dict[str, list[tuple[CatalogEntry, str]]]:
    """Return the (entry, domain) pairs for each accepted name. A short name such as `clipart` can have several."""
    names: dict[str, list[tuple[CatalogEntry, str]]] = {}
    for entry in CATALOG.values():
        for domain in entry.domains:
            for name in {domain, entry.get_domain_name(domain)}:
                names.setdefault(name, []).append((entry, domain))
    return names


def find_entries(name: str) -> list[tuple[CatalogEntry, str]]:
    """Return the (entry, domain) pairs that `name` matches, ignoring case and separators."""
    return next(
        (
            matches
            for known, matches in get_domain_names().items()
            if normalize_class_name(known) == normalize_class_name(name)
        ),
        [],
    )


def _find_subdirectory(directory: Path, name: str) -> Path | None:
    children = sorted(directory.iterdir()) if directory.is_dir() else []
    return next(
        (
            child
            for child in children
            if child.is_dir() and normalize_class_name(child.name) == normalize_class_name(name)
        ),
        None,
    )


def find_directory(entry: CatalogEntry, domain: str, root: Path) -> Path | None:
    """Return the directory of `domain` under `root`, or None if it is not on this machine."""
    dataset_directory = _find_subdirectory(root, entry.directory_name)
    if entry.is_digits:
        last_file = {"mnist": "raw/t10k-labels-idx1-ubyte", "usps": "usps.t.bz2", "svhn": "test_32x32.mat"}[domain]
        return dataset_directory if dataset_directory and (dataset_directory / last_file).is_file() else None
    # The data root may be the dataset's directory itself.
    return _find_subdirectory(dataset_directory or root, domain)
