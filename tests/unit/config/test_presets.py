from pathlib import Path

from fdd_cli.config.presets import resolve_settings
from tests.support.cli import run_fdd


def test_preset_extends_another_preset(tmp_path):
    (tmp_path / "sub").mkdir()
    Path("sub/a.toml").write_text('extends = "paper-digits"\nlr = 0.5')
    Path("sub/b.toml").write_text('extends = "a.toml"\nclip = 2')
    spec = resolve_settings({"source": "mnist", "target": "usps"}, "sub/b.toml")
    assert spec.to_settings().items() >= {"backbone": "lenet", "batch_size": 128, "lr": 0.5, "clip": 2}.items()
    Path("sub/a.toml").write_text('extends = "b.toml"')
    run_fdd("train", "--source", "a", "--target", "b", "--preset", "sub/b.toml").assert_error("extends itself")


def test_paper_presets_have_per_task_values_and_no_additional_losses():
    def resolve_task(preset, source, target, **settings):
        return resolve_settings({"source": source, "target": target, **settings}, preset)

    assert [
        resolve_task("paper-digits", *task).trainer.batch_size for task in (("mnist", "usps"), ("usps", "mnist"))
    ] == [128, 64]
    assert [
        resolve_task("paper-office31", "office31/amazon", "dslr", div=div).loss.weight for div in ("kl", "chi2")
    ] == [5.75, 4]
    assert resolve_task("paper-digits", "usps", "mnist", method="fdal").loss.div == "chi2"
    for name in ("paper-office31", "paper-office-home", "paper-digits"):
        assert not resolve_task(name, "a", "b").additions
        assert not resolve_task(name, "a", "b").selection.safeguard
