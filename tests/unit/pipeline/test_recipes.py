import pytest

from fdd_cli.config.presets import resolve_settings
from fdd_cli.pipeline.recipes import build_recipe


def list_stages(spec):
    """Return each stage's candidate name, or its class name if it trains no network."""
    return [getattr(stage, "name", type(stage).__name__) for stage in build_recipe(spec)]


@pytest.mark.parametrize("preset", ["frozen", "best", "digits", "finetune"])
def test_alone_trains_only_the_method(preset):
    spec = resolve_settings({"alone": "true"}, preset)
    assert spec.additions == []
    assert list_stages(spec) == ["adapted"]


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("frozen", ["source-only", "ExcludeOutliers", "AlignDomains", "adapted"]),
        ("finetune", ["source-only", "ExcludeOutliers", "AlignDomains", "adapted", "fine-tuned"]),
        ("digits", ["source-only", "adapted"]),
        *((preset, ["adapted"]) for preset in ("paper-digits", "paper-office31", "paper-office-home")),
    ],
)
def test_stages_of_each_preset(preset, expected):
    assert list_stages(resolve_settings({}, preset)) == expected
