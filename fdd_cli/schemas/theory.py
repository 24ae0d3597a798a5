"""What `estimate-divergence` and `bound` report. An infinite value is null, with a reason beside it."""

from pydantic import BaseModel, Field

from fdd_cli.schemas.runs import ErrorEstimate

DRIFT_STATUS = 3


class Discrepancy(BaseModel):
    value: float | None
    interval: tuple[float | None, float | None]
    reason: str | None = None


class PairDivergence(BaseModel):
    a: str
    b: str
    counts: tuple[int, int] = Field(description="Images used, after near copies are dropped.")
    estimate: float = Field(description="A lower bound on D(a‖b).")
    interval: tuple[float, float]
    reverse_estimate: float = Field(description="The same for D(b‖a).")
    saturated: bool
    p_value: float
    distance: float = Field(description="Energy distance over the mean distance within a domain. It never saturates.")
    reading: str
    typical: tuple[list[str], list[str]] = Field(description="The images most typical of a, and of b.")


class DivergenceReport(PairDivergence):
    """The top-level figures are those of the pair with the largest estimate."""

    div: str
    features: str
    domains: list[str]
    pairs: list[PairDivergence]
    matrix: list[list[float]] = Field(description="D(row‖column).")
    distance_matrix: list[list[float]]
    discrepancies: dict[str, Discrepancy] | None = Field(description="With a run, or a labelled first domain of two.")
    radius: float | None
    drift: bool | None = Field(description="Whether any pair's estimate is above --fail-above, or saturated.")
    skipped: dict[str, str]

    @property
    def exit_status(self) -> int:
        return DRIFT_STATUS if self.drift else 0


class Bound(BaseModel):
    """value = source_error + divergence_term + sampling_term + lambda_star, cut off at 1."""

    value: float
    vacuous: bool
    source_error: float
    divergence_term: float | None
    sampling_term: float | None
    lambda_star: float
    critics: str
    details: dict[str, float]
    reason: str | None


class BoundOracle(BaseModel):
    """Figures that use the target's labels. No bound or estimate depends on them."""

    target_error: float = Field(description="Of every labelled image, those of other classes too.")
    lambda_star: float | None


class LabelledSample(BaseModel):
    count: int
    errors: int
    trained_on: int = Field(default=0, description="Rows left out because their image trained the model.")
    unmeasured: int = Field(
        default=0, description="Images of the sample with no known outcome. The intervals allow for either outcome."
    )
    interval: tuple[float, float] = Field(description="Exact interval of the target error, at level 1 − δ.")
    estimate: float = Field(description="The sample's error, corrected by the model's confidence on all the images.")
    narrowed_interval: tuple[float, float] = Field(description="Around that. Its level of 1 − δ is approximate.")


class Drift(BaseModel):
    """A batch against the run's own target, on unadapted features."""

    has_drifted: bool
    distance: float = Field(description="Energy distance over the mean distance within a side.")
    p_value: float


class BoundReport(BaseModel):
    """The headline figures come from the labelled sample if there is one, and else from `verdict`."""

    run: str
    data: str | None = Field(default=None, description="The batch that was judged. Null for the run's target.")
    target_error_bound: float | None = None
    target_error_estimate: float | None = None
    verdict: ErrorEstimate | None = Field(
        default=None, description="Null only where the run has lost its source's sample."
    )
    drift: Drift | None = Field(default=None, description="Null without --data, or with under 5 images.")
    failures: list[str] = Field(default=[], description="Which of --fail-on-drift and --fail-above were set off.")
    thresholded_confidence_estimate: float | None = Field(default=None, description="Garg et al.'s, as a baseline.")
    delta: float
    div: str
    held_out: int | None = None
    target_count: int | None = None
    adapted_to: int | None = Field(default=None, description="How many of those images the run had in training.")
    disagreement: dict[str, float] = Field(default={}, description="How often each critic gives another class.")
    bounds: dict[str, Bound] = {}
    shows_table: bool = Field(default=False, exclude=True)
    assumptions: list[str]
    oracle: BoundOracle | None = None
    label_these: str | None = None
    labelled_sample: LabelledSample | None = None

    @property
    def exit_status(self) -> int:
        return DRIFT_STATUS if self.failures else 0
