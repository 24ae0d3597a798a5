"""What `label` reports, and what `--labels` and `adapt` add to a run's report."""

from pydantic import BaseModel, Field

#: Fewer representative labels than this cannot be cross-validated, and are learnt as user-selected ones.
MIN_REPRESENTATIVE_LABELS = 5


class LabelReport(BaseModel):
    run: str
    data: str
    out: str
    count: int
    paths: list[str] = Field(description="The most useful first.")
    classes: list[str]
    no_class: str
    offered_before: int = Field(description="Images that this run or its ancestors were given, labelled or blank.")
    is_target: bool = Field(description="Whether the images are of the run's own target.")


class LabelSummary(BaseModel):
    count: int = Field(description="Distinct labelled images, the ancestors' among them.")
    from_folders: int = Field(description="Those whose label a budget took from the target's own directories or list.")
    user_selected: int | None = Field(
        default=None, description="Those not learnt as representative of the target. Null if the run did not record it."
    )
    per_class: dict[str, int]
    added_classes: list[str]
    left_out: int = Field(description="Images of this target, copies too, that are therefore not evaluated.")
    shares_before: dict[str, float] = Field(description="The ensemble weights as selected without labels.")


class Move(BaseModel):
    before: str
    after: str
    count: int


class Change(BaseModel):
    """The parent's model beside this one, both on this target's images that have no training label."""

    parent: str
    new_labels: int
    is_retrained: bool = Field(description="Whether the candidates were fitted again, from stored source features.")
    count: int
    changed: int = Field(description="Images whose predicted label differs.")
    moves: list[Move] = Field(description="The commonest changes of label, up to 100.")
    error_estimate_before: float | None
    error_estimate_after: float | None
    accuracy_before: float | None = Field(description="By the target's own labels. Null without them.")
