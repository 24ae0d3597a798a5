"""Training losses. The module `some_name` defines `SomeNameLoss`, and each module in `methods/` is one `--method`."""

import pkgutil
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from fdd_cli.config.components import LossConfig
from fdd_cli.losses.base import Loss
from fdd_cli.utils.errors import InputError


def load_custom_loss(reference: str) -> type[Loss]:
    """Import the class that `reference` names as FILE.py:CLASS or MODULE:CLASS. This executes the user's code."""
    location, _, class_name = reference.rpartition(":")
    try:
        if location.endswith(".py") and (spec := spec_from_file_location(f"_fdd_{Path(location).stem}", location)):
            assert spec.loader
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            loss_class = getattr(module, class_name)
        else:
            loss_class = pkgutil.resolve_name(reference)
    except Exception as error:  # The user's module may raise anything.
        raise InputError(f"--method {reference} cannot be loaded ({type(error).__name__}: {error}).") from error
    if not (isinstance(loss_class, type) and issubclass(loss_class, Loss)):
        raise InputError(f"--method {reference} must be a subclass of fdd_cli.Loss or fdd_cli.AdversarialLoss.")
    return loss_class


def _load_builtin_loss(module: str) -> type[Loss]:
    return pkgutil.resolve_name(f"{__name__}.{module}:{module.rpartition('.')[2].title().replace('_', '')}Loss")


def build_losses(config: LossConfig, class_count: int) -> dict[str, Loss]:
    """Return the losses that `config` enables, by name. The loss of `--method` has the key `method`."""
    classes = {name: _load_builtin_loss(name) for name in ("cross_entropy", *config.target_losses)}
    if config.is_custom:
        classes["method"] = load_custom_loss(config.method)
    elif config.adapts:
        classes["method"] = _load_builtin_loss(f"methods.{config.method.replace('-', '_')}")
    return {name: loss_class(config, class_count) for name, loss_class in classes.items()}
