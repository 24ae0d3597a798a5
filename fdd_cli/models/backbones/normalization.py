"""Determine the input normalisation that the weights in a local file were trained with."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from fdd_cli.models.backbones.weight_files import read_metadata
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import read_text
from fdd_cli.utils.progress import log_info

#: The file names that timm, transformers and open_clip use.
_CONFIG_FILES = ("config.json", "preprocessor_config.json", "open_clip_config.json")
_SECTIONS = ("pretrained_cfg", "default_cfg", "preprocess_cfg", "data_config", "config", "args", "hyper_parameters")
_NAME_KEYS = ("architecture", "arch", "model_name", "model")


class Normalization(NamedTuple):
    """Per-channel statistics, for pixel values in [0, 1]."""

    mean: tuple[Annotated[FiniteFloat, Field(ge=0, le=1)], ...]
    std: tuple[Annotated[FiniteFloat, Field(gt=0, le=1)], ...]

    def __str__(self) -> str:
        return "mean {}, std {}".format(*("/".join(f"{value:.3g}" for value in values) for values in self))


def resolve_normalization(backbone: str, file: Path) -> Normalization | None:
    """Return the normalisation for `file`, or None if timm's default for `backbone` applies.

    `backbone` is a name in timm's registry. If it includes a pretrained tag, the tag decides.
    """
    import timm

    architecture, _, given_tag = backbone.partition(".")
    by_tag = {
        name.partition(".")[2]: Normalization(tuple(config.mean), tuple(config.std))
        for name, config in timm.models.get_arch_pretrained_cfgs(architecture).items()
        # Only tags converted from JAX have .npz files.
        if config.custom_load or file.suffix != ".npz" or given_tag
    }
    declared = next(_iter_declared_normalizations(architecture, file, by_tag), None)
    if given_tag:
        if declared and str(declared[0]) != str(by_tag[given_tag]):
            log_info(
                f"Using the normalisation of {backbone} ({by_tag[given_tag]}), although {declared[1]} gives "
                f"{declared[0]}. To use that, give --backbone {architecture}."
            )
        return None
    if declared:
        log_info(f"Input normalisation for {file.name}: {declared[0]}, from {declared[1]}.")
        return declared[0]
    choices: dict[Normalization, list[str]] = {}
    for tag, normalization in by_tag.items():
        choices.setdefault(normalization, []).append(f"{architecture}.{tag}")
    if len(choices) > 1:
        lines = "".join(f"\n  {normalization}: {', '.join(names)}" for normalization, names in choices.items())
        raise InputError(
            f"{file} does not say which input normalisation it needs, and the pretrained tags of {architecture} "
            f"differ. Give --backbone the one that these weights come from:{lines}"
        )
    return next(iter(choices), None)


def _iter_declared_normalizations(
    architecture: str, file: Path, by_tag: Mapping[str, Normalization]
) -> Iterator[tuple[Normalization, str]]:
    """Yield each normalisation that is declared or implied, with its source, the most specific first."""

    def match_tags(text: str, prefix: str) -> list[Normalization]:
        tags = [t for t in by_tag if t and re.search(rf"(?<![a-z]){re.escape(prefix + t)}(?![a-z])", text.lower())]
        found = {by_tag[tag] for tag in tags if not any(tag != other and tag in other for other in tags)}
        return list(found) if len(found) == 1 else []

    def parse_config(config: object, source: str) -> Iterator[tuple[Normalization, str]]:
        top_level = _as_mapping(config)
        sections = [top_level, *(_as_mapping(top_level.get(key)) for key in _SECTIONS)]
        names = [name for section in sections for key in _NAME_KEYS if isinstance(name := section.get(key), str)]
        # A config.json beside the file may describe another model.
        if str(top_level.get("architecture", architecture)).partition(".")[0] == architecture:
            yield from ((found, source) for section in sections for found in _parse_statistics(section, source))
            yield from ((found, source) for name in names for found in match_tags(name, f"{architecture}."))

    yield from parse_config(read_metadata(file), f"the metadata in {file.name}")
    yield from ((found, "the file name") for found in match_tags(file.name, f"{architecture}."))
    for config_file in (file.with_suffix(".json"), *(file.with_name(name) for name in _CONFIG_FILES)):
        if config_file.is_file():
            yield from parse_config(read_text(config_file), str(config_file))
    yield from ((found, "the file name") for found in match_tags(file.name, ""))
    yield from ((found, "the directory name") for found in match_tags(str(file.parent), f"{architecture}."))


def _parse_statistics(section: Mapping[str, object], source: str) -> Iterator[Normalization]:
    for prefix in ("", "image_"):
        mean, std = (_decode_json(section.get(prefix + key)) for key in ("mean", "std"))
        if isinstance(mean, list | tuple) and isinstance(std, list | tuple) and mean and std:
            try:
                yield TypeAdapter(Normalization).validate_python((mean, std))
            except ValidationError as error:
                raise InputError(
                    f"The normalisation in {source} (mean {mean}, std {std}) is not valid for pixel values in [0, 1]. "
                    "Correct or remove it."
                ) from error


def _decode_json(value: object) -> object:
    """Decode `value` if it is JSON text. safetensors stores all metadata as strings."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _as_mapping(value: object) -> Mapping[str, object]:
    value = _decode_json(value)
    # The stub for an unpickled argparse.Namespace holds its values as attributes.
    return {**getattr(value, "__dict__", {}), **value} if isinstance(value, dict) else {}
