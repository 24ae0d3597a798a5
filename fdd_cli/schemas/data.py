"""What `data`, `cache`, `presets`, `schema`, `export` and `report` report."""

from typing import Any

from pydantic import BaseModel, Field, RootModel


class DomainCheck(BaseModel):
    domain: str
    count: int
    unlabelled: int
    per_class: dict[str, int]
    imbalance: float | None = Field(description="The largest class's size over the smallest's.")
    missing_classes: list[str] = Field(description="Classes of the first domain that this one lacks.")
    unknown_classes: list[str] = Field(description="Classes of this domain that the first lacks.")
    duplicates: list[list[str]] = Field(description="Groups of paths that show the same picture.")


class SuspectedLabelError(BaseModel):
    path: str
    label: str
    suggestion: str
    chance: float = Field(description="That the label is wrong, if mistakes fall evenly on the other classes.")


class DeepCheck(BaseModel):
    near_copies: list[list[str]] = Field(description="Groups of paths, within and across domains.")
    doubtful_labels: list[SuspectedLabelError] = Field(description="Domain by domain, the surest first.")


class CheckReport(BaseModel):
    domains: list[DomainCheck]
    unreadable: dict[str, str]
    duplicates_across: list[list[str]]
    conflicting_labels: list[list[str]] = Field(description="Groups of duplicates whose labels differ.")
    deep: DeepCheck | None = Field(description="With --deep.")

    @property
    def exit_status(self) -> int:
        return 2 if self.unreadable else 0


class DataSetEntry(BaseModel):
    name: str
    domains: list[str]
    count: int
    megabytes: int
    credit: str
    present: bool


class DataSetList(BaseModel):
    data_root: str
    data_sets: list[DataSetEntry]


class CacheReport(BaseModel):
    folder: str
    tables: dict[str, int] = Field(description="Bytes in each table.")
    bytes: int
    cleared: bool


class PresetList(BaseModel):
    presets: dict[str, str]
    sweeps: dict[str, str]


class PresetText(BaseModel):
    name: str
    toml: str


class Schema(RootModel[dict[str, Any]]):
    pass


class WrittenFiles(BaseModel):
    """The files that a command wrote."""

    files: list[str]


class PerImageFeatures(BaseModel):
    """Counts of the feature vectors of single images that a model holds."""

    source: int = Field(description="Source images, each with its class.")
    target: int = Field(description="Target images, each with its predicted probabilities.")
    labelled: int = Field(description="Images from --labels, each with its label.")


class ExportReport(WrittenFiles):
    per_image_features: PerImageFeatures


class ReviewReport(WrittenFiles):
    paths: list[str] = Field(description="The images that the page asks labels for, in its order.")
    labels_file: str = Field(description="The name under which the page saves them.")
    command: str = Field(description="What to run with that file.")
