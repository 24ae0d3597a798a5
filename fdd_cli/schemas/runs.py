"""What `train`, `eval` and `predict` report. Rates are fractions in [0, 1]."""

from pydantic import BaseModel, Field, SkipValidation
from pydantic.json_schema import SkipJsonSchema

from fdd_cli.schemas.annotations import Change, LabelSummary
from fdd_cli.schemas.predictions import Prediction

#: Precedes the label-free reason of the selection, once labels have changed the weights.
REWEIGHTED_PREFIX = "The ensemble weights were fitted to your labels. Without labels: "


class Scores(BaseModel):
    """All but the overall figures are of the images whose label is one of the source's classes."""

    overall_accuracy: float = Field(description="Of every labelled image. One of another class is right as 'none'.")
    overall_count: int
    overall_interval: tuple[float, float]
    unknown_accuracy: float | None = Field(description="The share of other classes' images that were labelled 'none'.")
    h_score: float | None = Field(description="The harmonic mean of that and balanced_accuracy. Null without unknowns.")
    rejected: int = Field(description="Images of known classes labelled 'none'. The confusion leaves them out.")
    accuracy: float
    count: int
    interval: tuple[float, float] = Field(description="Exact 95% confidence interval of the accuracy.")
    balanced_accuracy: float
    per_class: dict[str, float] = Field(description="Accuracy on each class that is present.")
    per_class_count: dict[str, int]
    classes: list[str]
    confusion: list[list[int]] | None = Field(description="Rows are true classes. Null past 1,000 classes.")
    unknown_classes: dict[str, int] = Field(description="Images of classes that the source lacks.")
    unlabelled: int


class EvalReport(Scores):
    run: str
    data: str
    skipped: dict[str, str]


class PredictReport(BaseModel):
    run: str
    data: str
    out: str | None
    sorted_into: str | None
    count: int
    per_class_count: dict[str, int]
    skipped: dict[str, str]
    rows: SkipJsonSchema[SkipValidation[list[Prediction]]] = Field(exclude=True, repr=False)


class SourceSummary(BaseModel):
    count: int
    held_out: int
    accuracy: float | None = Field(description="On the held-out part.")


class TargetSummary(BaseModel):
    domain: str = Field(description="The first target.")
    domains: list[str] = Field(default=[], description="Every target. The figures are of their pool.")
    count: int
    digest: str | None = Field(default=None, description="A hash of the scored images and their labels.")
    accuracy: float | None = Field(description="On images of known classes. Null without labels.")
    overall_accuracy: float | None = Field(default=None, description="On all labelled images.")
    interval: tuple[float, float] | None
    balanced_accuracy: float | None
    unknown_classes: dict[str, int]


class CandidateScores(BaseModel):
    """One of the models that a run fitted. Null where not measured."""

    source_accuracy: float | None = None
    target_accuracy: float | None = None


class Selection(BaseModel):
    """The model that the run selected without target labels. Labels from --labels then refit the weights."""

    kept: str
    shares: dict[str, float] = Field(description="Each candidate's ensemble weight. `kept` has the largest.")
    reason: str
    alignment: str | None = None
    unexplained_shift: float | None = Field(
        default=None, description="The covariate shift that label shift cannot explain, in between-class variances."
    )
    set_aside: int = Field(default=0, description="Target images that resemble no class, and were not adapted to.")
    name_worth: float | None = Field(
        default=None, description="The share of the source's label uncertainty that the class names remove, if used."
    )
    validators: dict[str, dict[str, float]] = {}


class Oracle(BaseModel):
    """The best scored step by target labels. It is how figures are usually published, and no user can choose it.

    Steps before the last are scored on at most 10,000 images.
    """

    best_target_accuracy: float
    step: int


class ErrorEstimate(BaseModel):
    """The error on some images, judged without their labels. A class given to an image of none is an error."""

    error_estimate: float
    error_bound: float
    error_range: tuple[float, float] = Field(description="From as far below the estimate, up to the bound.")
    cannot_tell: str | None = Field(description="Why the estimate should not be relied on. Null if it can be.")
    calibrated_bound: float = Field(description="The estimate, with allowances for chance and for shared mistakes.")
    remoteness: float = Field(description="The OOD score: the fraction of the source's kNN margin that is lost.")
    shape: float = Field(description="The cosine between the domains' centered class means, from −1 to 1.")


class TrainReport(BaseModel):
    format_version: int
    run: str
    command: str
    preset: str | None
    method: str
    additions: list[str] = Field(description="Target terms and corrections used on top of the method.")
    backbone: str
    steps: int
    machine: str
    seconds: float
    source: SourceSummary
    target: TargetSummary
    source_only: CandidateScores
    adapted: CandidateScores
    candidates: dict[str, CandidateScores]
    selection: Selection
    class_mix: dict[str, float] = Field(description="The selected model's estimate of the target's class prior.")
    verdict: ErrorEstimate | None = Field(default=None, description="On the run's target. Null in older runs.")
    labels: LabelSummary | None = Field(default=None, description="Null without --labels.")
    change: Change | None = Field(default=None, description="Null unless `adapt` made the run.")
    oracle: Oracle | None
    skipped: dict[str, str] = Field(description="Unreadable images that were left out, with the reason.")
    skipped_count: int
