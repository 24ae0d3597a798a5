"""The run spec: the composition of all components' configs, and its validation from flat settings."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ValidationError, ValidationInfo, model_validator

from fdd_cli.config import components
from fdd_cli.config.base import Config
from fdd_cli.theory.generators import DIVERGENCES, FINITE_CONJUGATES
from fdd_cli.utils.errors import InputError, make_unknown_name_error

#: Settings that may differ when a run resumes: they do not affect what is learnt.
RESUME_MUTABLE_SETTINGS = frozenset(
    {"source", "target", "preset", "out", "data_root", "device", "threads", "compile"}
    | {"checkpoint_seconds", "tensorboard", "save_backbone", "descriptions", "labels", "add_classes", "alone"}
)
#: Settings that commands which read a stored run may change.
INFERENCE_SETTINGS = ("data_root", "skip_bad", "device", "precision")
#: Settings that `adapt` may change. A change to the first ones makes it fit the candidates again.
RETRAINING_SETTINGS = ("open_set", "steps", "method", "div")
ADAPT_SETTINGS = (*RETRAINING_SETTINGS, *INFERENCE_SETTINGS, "add_classes", "threads", "checkpoint_seconds")
_FDAL_METHODS = ("fdal", "fdal-abs")
#: The settings that `alone` stands for.
ALONE_SETTINGS = {
    **{"information": 0.0, "mcc": 0.0, "self_training": 0.0},
    **{"estimate_mix": False, "safeguard": False, "alignment": components.AUTO},
}
#: Settings that only define the adversarial loss. All others define the pipeline around it.
ADVERSARIAL_SETTINGS = frozenset(
    {"method", "div", "gamma1", "gamma2", "optimize_t", "weight", "reversal", "mdd_margin"}
)


class RunSpec(Config):
    """The settings of a run. A preset overrides the defaults, flags override the preset, and `--set` the flags."""

    data: components.DataConfig
    output: components.OutputConfig
    runtime: components.RuntimeConfig
    model: components.ModelConfig
    loss: components.LossConfig
    trainer: components.TrainerConfig
    pseudo_labels: components.PseudoLabelConfig
    lda: components.LdaConfig
    annotation: components.AnnotationConfig
    uncertainty: components.UncertaintyConfig
    zero_shot: components.ZeroShotConfig
    selection: components.SelectionConfig

    @model_validator(mode="after")
    def _check_consistency(self, info: ValidationInfo) -> Self:
        loss = self.loss
        for kind, name, valid_names in (
            ("method", loss.method, [loss.method] if loss.is_custom else components.METHODS),
            ("divergence", loss.div, DIVERGENCES),
            ("alignment", self.selection.alignment, (components.AUTO, *components.ALIGNMENTS)),
        ):
            if name not in valid_names:
                raise make_unknown_name_error(kind, name, valid_names)
        if info.context == "partial":
            return self
        if (loss.method in _FDAL_METHODS or loss.optimize_t) and loss.div not in FINITE_CONJUGATES:
            setting = "optimize_t" if loss.optimize_t else loss.method
            raise InputError(f"{setting} works with --div {' or '.join(FINITE_CONJUGATES)}, not with {loss.div}.")
        if loss.div == "jeffreys-released" and loss.gamma1 == loss.gamma2:
            raise InputError(
                "jeffreys-released with gamma1 = gamma2 is never above 0, so it would not adapt. "
                "Give unequal weights (--gamma1 1 --gamma2 0.25), or use --div jeffreys."
            )
        if self.model.weights not in (None, "random") and "+" in self.model.backbone:
            raise InputError("A weights file fits one backbone, and several are joined. Name one with --backbone.")
        return self

    @property
    def additions(self) -> list[str]:
        """What this run adds to its method, so that a gain is never credited to the method alone."""
        return self.loss.target_losses + (
            ["estimate_mix"] if self.loss.adapts and self.pseudo_labels.estimate_mix else []
        )

    def with_overrides(self, **overrides: Any) -> "RunSpec":
        return validate_settings(self.to_settings() | expand_alone(overrides))


FIELDS = RunSpec.get_settings()


def get_group(setting: str) -> str:
    extra = FIELDS[setting].json_schema_extra
    assert isinstance(extra, dict)
    return str(extra["group"])


#: Every setting, in the order of the help and the reference.
SETTINGS = sorted(FIELDS, key=lambda setting: components.GROUPS.index(get_group(setting)))


def validate_settings(values: Mapping[str, Any], partial: bool = False) -> RunSpec:
    """Return the spec of the flat `values`. `partial` values are yet to be merged, so each is validated alone."""
    for key in values:
        if key not in FIELDS:
            raise make_unknown_name_error("setting", key, FIELDS)
    defaults = {"div": "chi2"} if values.get("method") in _FDAL_METHODS else {}
    try:
        return RunSpec.model_validate({**defaults, **values}, context="partial" if partial else None)
    except ValidationError as error:
        raise InputError(f"Invalid setting. {format_validation_error(error, is_flat=True)}") from error


def require_changeable(settings: Mapping[str, Any], allowed: tuple[str, ...], owner: str) -> None:
    """Raise InputError if `settings` has a key outside `allowed`. `owner` names what fixes the other settings."""
    for key in sorted(settings.keys() - set(allowed)):
        raise InputError(f"{owner} {key}.") if key in FIELDS else make_unknown_name_error("setting", key, allowed)


def expand_alone(settings: Mapping[str, Any]) -> dict[str, Any]:
    """If `settings` turns `alone` on, add ALONE_SETTINGS. Values given explicitly in `settings` take precedence."""
    is_alone = "alone" in settings and validate_settings({"alone": settings["alone"]}, partial=True).loss.alone
    return {**(ALONE_SETTINGS if is_alone else {}), **settings}


def format_validation_error(error: ValidationError, is_flat: bool = False) -> str:
    """Return one sentence for each invalid value. With `is_flat`, omit the names of the nested configs."""
    sentences = (
        f"{'.'.join(map(str, item['loc'][-1 if is_flat else 0 :]))}: {item['msg']} (got {item['input']!r:.60})."
        for item in error.errors()
    )
    return " ".join(dict.fromkeys(sentences))
