"""Each component's config. A field becomes a flag, its help, its validation and its line in the reference."""

import os
import pkgutil
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator

from fdd_cli.config.base import Config, option
from fdd_cli.theory.generators import DIVERGENCES

SOURCE_ONLY, AUTO = "source-only", "auto"
DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
# The modules are listed and not imported, so that `--help` needs no torch.
_METHOD_MODULES = pkgutil.iter_modules([str(Path(__file__).parents[1] / "losses" / "methods")])
METHODS = (*(module.name.replace("_", "-") for module in _METHOD_MODULES), SOURCE_ONLY)
ALIGNMENTS = ("none", "predicted-mix", "source-mix")
#: The group of constants that are set once for all tasks. They are flags too, which `--help` hides.
TUNING = "Tuning"
GROUPS = ("Data", "Run", "Method", "Candidates", "Model", "Optimiser", "Machine", TUNING)


def _to_string_list(value: Any) -> list[str]:
    return [] if value is None else list(map(str, value if isinstance(value, list | tuple) else [value]))


def _to_absolute_path(value: Any) -> Any:
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, str | Path) else value


_References = Annotated[list[str], BeforeValidator(_to_string_list)]
_OptionalPath = Annotated[str | None, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
_SEED = option("Run", 0, "Seed of every random choice.", ge=0, lt=2**32)


class DataConfig(Config):
    seed: int = _SEED
    source: _References = option("Data", [], "Labelled images: a directory, list file or name. Repeatable.")
    target: _References = option("Data", [], "Images to adapt to. Any labels are used only to evaluate. Repeatable.")
    data_root: _OptionalPath = option(
        "Data", None, "Directory of named datasets. Default: FDD_DATA_ROOT, or user data."
    )
    skip_bad: bool = option("Data", False, "Skip damaged, missing and unsupported images instead of stopping.")
    channels: str | None = option("Data", None, "Up to three channels to read from each file, from 1, as in 4,3,2.")
    holdout: float = option("Data", 0.1, "Validation fraction of the source, up to 2,000 images.", ge=0, le=0.5)
    look_alike_gap: float = option(
        TUNING, 0.45, "Relative distance below which near-duplicates share a split.", ge=0, le=1
    )

    @field_validator("channels", mode="before")
    @classmethod
    def _normalize_channels(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else re.sub(r"\s*,\s*", ",", str(value))
        if not re.fullmatch(r"[1-9][0-9]{0,4}(,[1-9][0-9]{0,4}){0,2}", text):
            raise ValueError("give one to three channel numbers, counted from 1, as in 4,3,2")
        return text

    @property
    def bands(self) -> tuple[int, ...]:
        """`channels` as numbers. Empty if it is not set."""
        return tuple(map(int, self.channels.split(","))) if self.channels else ()


class OutputConfig(Config):
    preset: _OptionalPath = option("Run", None, "A preset's name or a TOML file. Default: chosen by the data.")
    out: _OptionalPath = option("Run", None, "The run directory. Default: a new one under runs/.")
    evaluations: int = option(
        "Run", 10, "Evaluations during training. All but the last use up to 10,000 target images.", ge=1
    )
    checkpoint_seconds: float = option("Run", 60, "Minimum time between checkpoints.", ge=0)
    save_backbone: bool = option("Run", True, "Store a frozen backbone in the run, so that it opens offline.")
    tensorboard: bool = option("Run", False, "Also log to TensorBoard, in the run directory.")


class RuntimeConfig(Config):
    device: str = option("Machine", "auto", "auto, cpu, mps, cuda or cuda:N.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "Machine", "auto", "auto: the fastest native type, and on x86 int8 and token merging for the default backbone."
    )
    compile: Literal["auto", "on", "off"] = option("Machine", "auto", "Compile the step. auto: on CUDA, for long runs.")
    threads: int | None = option("Machine", None, "CPU threads for the training loop. Default: automatic.", ge=1)

    @field_validator("compile", mode="before")
    @classmethod
    def _parse_switch(cls, value: Any) -> Any:
        return {"true": "on", "false": "off"}.get(str(value).lower(), value)


class ModelConfig(Config):
    seed: int = _SEED
    backbone: str = option(
        "Model", "resnet50.tv_in1k", "A timm name or siglip2-base, several joined by '+', lenet or digitnet."
    )
    weights: _OptionalPath = option("Model", None, "A local weights file for the backbone, or 'random'.")
    frozen: bool = option("Model", False, "Keep the backbone fixed, and train on cached features.")
    image_size: int = option(
        "Model", 224, "Input size in pixels. Default: the backbone's own, up to 512.", ge=16, le=1024
    )
    crop: float = option("Model", 1.0, "Fraction of the resized image's side in the centre crop.", ge=0.5, le=1)
    augment: Literal["none", "crop", "mild-crop", "affine"] = option(
        "Model", "none", "Augmentation, unless the backbone is frozen."
    )
    width: int = option("Model", 256, "Width of the bottleneck and the heads.", ge=2, le=16384)
    dropout: float = option("Model", 0.5, "Dropout in the bottleneck and the heads.", ge=0, lt=1)

    @property
    def resize_size(self) -> int:
        """The size to which images are resized before they are cropped to `image_size`."""
        return round(self.image_size / self.crop)


class TrainerConfig(Config):
    runtime: RuntimeConfig
    seed: int = _SEED
    ramp_steps: int | None = option("Method", None, "Time constant of the ramp-up. Default: steps / 10.", ge=1)
    steps: int | None = option("Optimiser", None, "Training steps. Default: set by the epochs.", ge=1, le=10**7)
    epochs: float = option("Optimiser", 20, "Passes over the larger domain, when steps is not given.", gt=0)
    min_steps: int = option("Optimiser", 1000, "Minimum steps that the epochs may give.", ge=1)
    max_steps: int = option("Optimiser", 10_000, "Maximum steps that the epochs may give.", ge=1, le=10**7)
    batch_size: int = option("Optimiser", 32, "Images per domain in a step, over all processes.", ge=2, le=65536)
    lr: float = option("Optimiser", 0.01, "Initial learning rate of Nesterov SGD.", gt=0)
    lr_schedule: Literal["inverse", "linear", "halving"] = option("Optimiser", "inverse", "Learning rate decay.")
    lr_steps: int | None = option("Optimiser", None, "Time constant of that decay. Default: steps / 10.", ge=1)
    backbone_lr: float = option("Optimiser", 0.1, "The backbone's learning rate, as a fraction of lr.", ge=0)
    momentum: float = option("Optimiser", 0.9, "Nesterov momentum.", gt=0, lt=1)
    weight_decay: float = option("Optimiser", 0.0009, "Weight decay.", ge=0)
    clip: float = option("Optimiser", 10.0, "Maximum gradient norm.", gt=0)

    def get_step_count(self, image_count: int) -> int:
        by_epochs = round(self.epochs * image_count / self.batch_size)
        return self.steps or min(max(by_epochs, self.min_steps), self.max_steps)


class LossConfig(Config):
    #: Critics have the width and the dropout of the main head.
    model: ModelConfig
    method: str = option("Method", "fdd", f"One of {', '.join(METHODS)}, or FILE.py:CLASS or MODULE:CLASS.")
    alone: bool = option("Method", False, "Run the method without the preset's alignment, target losses and safeguard.")
    div: str = option("Method", "jeffreys", f"One of {', '.join(DIVERGENCES)}. f-DAL defaults to chi2.")
    gamma1: float = option("Method", 0.5, "Jeffreys' weight on KL(source‖target).", ge=0)
    gamma2: float = option("Method", 0.5, "Jeffreys' weight on KL(target‖source).", ge=0)
    optimize_t: bool = option("Method", False, "Optimise f-DD's scale t at each step (kl and chi2).")
    weight: float = option("Method", 4.0, "Weight of the method's adversarial loss.", ge=0)
    reversal: float = option("Method", 0.1, "Final strength of the gradient reversal.", ge=0)
    information: float = option("Method", 0.0, "Weight of information maximisation on the target.", ge=0)
    mcc: float = option("Method", 0.0, "Weight of minimum class confusion on the target.", ge=0)
    self_training: float = option("Method", 0.0, "Weight of self-training on neighbour-smoothed pseudo-labels.", ge=0)
    mcc_temperature: float = option(TUNING, 2.5, "Temperature of minimum class confusion.", gt=0)
    mdd_margin: float = option(TUNING, 4.0, "The margin factor of MDD.", gt=0)

    @field_validator("method")
    @classmethod
    def _resolve_file(cls, method: str) -> str:
        file, _, class_name = method.rpartition(":")
        return f"{_to_absolute_path(file)}:{class_name}" if file.endswith(".py") else method

    @property
    def adapts(self) -> bool:
        return self.method != SOURCE_ONLY

    @property
    def is_custom(self) -> bool:
        """Whether `method` names the user's own class."""
        return ":" in self.method

    @property
    def has_adversarial_loss(self) -> bool:
        return self.adapts and self.weight > 0

    @property
    def method_label(self) -> str:
        if self.is_custom:
            return os.path.basename(self.method)
        return f"{self.method} {self.div}" if self.method.startswith(("fdd", "fdal")) else self.method

    @property
    def target_losses(self) -> list[str]:
        return [name for name in ("information", "mcc", "self_training") if self.adapts and getattr(self, name)]


class GraphConfig(Config):
    neighbours: int = option(TUNING, 10, "Neighbours of each image in the target's kNN graph.", ge=1)
    link_sharpness: float = option(TUNING, 6.0, "Exponent of the similarity in an edge weight.", ge=0)
    self_link: float = option(TUNING, 0.5, "Weight of each self-loop.", gt=0)
    propagation: float = option(TUNING, 0.8, "Weight of the neighbours in label propagation.", ge=0, le=1)
    propagation_rounds: int = option(TUNING, 10, "Rounds of label propagation.", ge=0)


class PseudoLabelConfig(Config):
    graph: GraphConfig
    estimate_mix: bool = option("Method", False, "Estimate the target's class prior, and resample the source to it.")
    skew_per_uncertainty: float = option(
        TUNING, 2.0, "Label shift that errors can explain, over the uncertainty.", ge=0
    )
    anchoring: float = option(TUNING, 0.5, "The teacher's weight in pseudo-labels for fine-tuning.", ge=0, le=1)


class LdaConfig(Config):
    graph: GraphConfig
    shrinkage: float = option(TUNING, 1.0, "Ridge of the LDA covariance, in mean variances.", gt=0)
    recentring_rounds: int = option(TUNING, 4, "EM rounds for the target's prior, shift and class means.", ge=0)
    target_trust: float = option(TUNING, 0.5, "The target's weight in an LDA class mean.", ge=0, lt=1)
    prior_images: float = option(TUNING, 3.0, "Pseudo-count of a source class mean.", gt=0)


class AnnotationConfig(Config):
    lda: LdaConfig
    labels: Annotated[str | None, BeforeValidator(_to_absolute_path)] = option(
        "Data", None, "A table of path and label for some target images, to train on."
    )
    add_classes: bool = option("Data", False, "Let --labels name classes that the source lacks.")
    label_shrinkage: float = option(TUNING, 2.0, "Ridge of the whitening for labels, in mean variances.", gt=0)
    pick_sharpness: float = option(TUNING, 3.0, "RBF gamma for selecting images to label.", gt=0)
    label_sharpness: float = option(TUNING, 1.0, "RBF gamma for propagating labels over the target.", gt=0)
    anchor_sharpness: float = option(TUNING, 6.0, "RBF gamma of the residual correction.", gt=0)
    label_noise: float = option(TUNING, 0.1, "Noise variance of a label. Multiples of it are tried.", ge=0.01)
    prior_trust: float = option(TUNING, 0.7, "Prior mean of the ensemble weights, over the label-free ones.", ge=0)
    prior_labels: float = option(TUNING, 4.0, "Pseudo-count of that prior, in labels.", gt=0)
    label_weight: float = option(TUNING, 3.0, "Weight of a labelled image in its class mean.", gt=0)


class UncertaintyConfig(Config):
    open_set: bool = option("Data", False, "The target has images of no source class. Label them 'none'.")
    calibrate: bool = option("Candidates", True, "Calibrate the confidence, instead of using the softmax.")
    least_familiarity: float = option(
        TUNING, 0.15, "Relative in-distribution score of an outlier, at most.", ge=0, lt=1
    )
    least_open_familiarity: float = option(TUNING, 0.35, "The same with open_set.", ge=0, lt=1)


class ZeroShotConfig(Config):
    names: bool = option("Candidates", True, "Use the class names as a prior, if the backbone has a text tower.")
    descriptions: _OptionalPath = option("Candidates", None, "A table of class and description, to use in their place.")
    name_trust: float = option(TUNING, 0.75, "Maximum zero-shot weight in a pseudo-label.", ge=0, le=1)
    name_share: float = option(TUNING, 0.33, "Maximum zero-shot weight in the ensemble.", ge=0, le=0.33)
    least_name_worth: float = option(TUNING, 0.05, "Minimum information gain of the class names.", ge=0, le=1)


class SelectionConfig(Config):
    safeguard: bool = option("Candidates", False, "Fit several candidates, and select among them without labels.")
    alignment: str = option("Candidates", AUTO, f"One of {', '.join(ALIGNMENTS)}. auto: the safeguard's choice.")
    start_from: str | None = option("Candidates", None, "A frozen preset, whose selected model is fine-tuned.")
    gaussian_share: float = option(TUNING, 0.33, "The LDA's weight in an ensemble with the aligned head.", ge=0, lt=0.5)
    slight_shift: float = option(TUNING, 0.1, "Shift score below which nothing is aligned.", ge=0)
    strong_shift: float = option(TUNING, 2.5, "Shift score above which the alignment is source-mix.", ge=0)
    fewest_to_align: int = option(TUNING, 20, "Minimum target size for an alignment.", ge=2)
    fewest_to_adapt: int = option(TUNING, 100, "Minimum target size for an adapted network.", ge=0)
    fewest_per_class: float = option(TUNING, 3.0, "The same for each predicted class.", ge=0)
    least_classes_kept: float = option(TUNING, 0.8, "Minimum class perplexity of a network, over the LDA's.", ge=0)
    source_loss_allowed: float = option(TUNING, 0.05, "Held-out source accuracy that adapting may cost.", ge=0)
