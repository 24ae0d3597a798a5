import pytest

from tests.support.cli import run_fdd


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("train", "--lr", 1, "--lr=2"), "--lr was given 2 times"),
        (("train", "--frozen", "--no-frozen"), "--frozen/--no-frozen"),
        (("train", "--set", "batch_size=4", "--set", "batch-size=8"), "batch_size twice"),
        (("eval", "run", "--data", "a", "--data", "b"), "--data was given"),
        (("data", "list", "--data-root", "a", "--data-root", "b"), "--data-root was given"),
    ],
)
def test_repeated_flag_is_rejected(args, message):
    run_fdd(*args).assert_error(message)


@pytest.mark.parametrize("args", [(), ("data",), ("train",), ("bound",)])
def test_help_shows_switches_without_a_value(args):
    output = run_fdd(*args, "--help").assert_ok().stdout
    assert "--help" in output
    assert "<bool>" not in output


def test_help_shows_the_defaults_that_the_default_presets_give():
    output = " ".join(run_fdd("train", "--help").assert_ok().stdout.replace("│", " ").split())
    for default in ("fdd", "jeffreys", "0.02 (0.03 for digits)", "on (off for digits)"):
        assert f"Default: {default}." in output
