"""A run's candidate models, grouped by backbone."""

from collections.abc import Iterable

from fdd_cli.config.components import SOURCE_ONLY
from fdd_cli.models.backbones.backbone import PRETRAINED, Backbone
from fdd_cli.models.classifier import Classifier

#: Candidate names, which reports show: the source-only head after alignment, the network that the method adapts, that
#: network fine-tuned, and the zero-shot classifier. Each alignment's LDA has a prefix before the alignment's name.
ALIGNED, ADAPTED, FINE_TUNED, ZERO_SHOT, LDA_PREFIX = "aligned", "adapted", "fine-tuned", "names", "gaussian/"


class CandidateModels(dict[str, Classifier]):
    """One model for each backbone, by the backbone's name. Each holds every candidate on that backbone."""

    def __init__(self, selected: Classifier, others: Iterable[Classifier] = ()) -> None:
        """`selected` replaces any of `others` that has its backbone."""
        self.selected = selected
        self.others = [model for model in others if model.backbone.name != selected.backbone.name]
        super().__init__((model.backbone.name, model) for model in (selected, *self.others))

    @property
    def reference(self) -> Backbone:
        """The unadapted backbone. Adapted backbones are trained to hide the shift."""
        return self[SOURCE_ONLY if SOURCE_ONLY in self else PRETRAINED].backbone

    def split_candidates(self) -> dict[str, Classifier]:
        """Return each candidate as a model of its own, by the candidate's name."""
        return {name: model.select_member(name) for model in self.values() for name in model.head.members}
