"""The recipe of a run: the stages that its spec calls for, in order."""

from fdd_cli.config.components import AUTO, SOURCE_ONLY, TrainerConfig
from fdd_cli.config.presets import resolve_settings
from fdd_cli.config.run_spec import RunSpec
from fdd_cli.models.candidates import ADAPTED, FINE_TUNED
from fdd_cli.pipeline.stages.align_domains import AlignDomains
from fdd_cli.pipeline.stages.exclude_outliers import ExcludeOutliers
from fdd_cli.pipeline.stages.train_network import FineTuneSelected, TrainNetwork
from fdd_cli.pipeline.state import Stage
from fdd_cli.utils.errors import InputError

_SCHEDULE_SETTINGS = TrainerConfig.model_fields.keys() - {"runtime", "seed"}


def build_recipe(spec: RunSpec) -> list[Stage]:
    selection, is_frozen, adapts = spec.selection, spec.model.frozen, spec.loss.adapts
    if selection.start_from and adapts and selection.safeguard and not is_frozen:
        base = resolve_settings({}, selection.start_from).to_settings()
        if not base["frozen"]:
            raise InputError(
                f"--start-from takes a preset with a frozen backbone, and {selection.start_from} trains its own."
            )
        frozen_spec = spec.with_overrides(**{key: base[key] for key in _SCHEDULE_SETTINGS}, frozen=True)
        return [*build_recipe(frozen_spec), FineTuneSelected(spec, FINE_TUNED)]
    has_alignment = selection.alignment not in (AUTO, "none")
    if has_alignment and not is_frozen:
        raise InputError(f"--alignment {selection.alignment} needs fixed features. Add --frozen, or drop it.")
    aligns = is_frozen and (selection.safeguard or has_alignment)

    recipe: list[Stage] = []
    if not adapts or selection.safeguard or spec.pseudo_labels.estimate_mix:
        recipe.append(TrainNetwork(spec.with_overrides(method=SOURCE_ONLY), SOURCE_ONLY))
    if adapts:
        if aligns or spec.uncertainty.open_set:
            recipe.append(ExcludeOutliers(spec))
        if aligns:
            recipe.append(AlignDomains(spec))
        recipe.append(TrainNetwork(spec, ADAPTED))
    return recipe
