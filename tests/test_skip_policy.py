import pytest

TESTS = """
import pytest
from installer import InstallError

@pytest.fixture
def broker():
    raise InstallError("cannot install java")

def test_with_a_broker(broker): ...

def test_in_a_browser():
    raise InstallError("cannot install chromium")

def test_on_real_logs():
    pytest.skip("no logs")

@pytest.mark.gpu
def test_on_a_gpu():
    pytest.skip("no GPU")
"""


@pytest.fixture
def run(pytester):
    pytester.makeini("[pytest]\nmarkers = gpu")
    pytester.makepyfile(TESTS)
    return lambda: pytester.runpytest_inprocess("-p", "skip_policy", "-ra")


def test_what_cannot_be_installed_is_skipped_and_named(run, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    (result := run()).assert_outcomes(skipped=4)
    result.stdout.fnmatch_lines(["SKIPPED*cannot install java", "SKIPPED*cannot install chromium"])


def test_in_ci_only_a_gpu_test_may_skip(run, monkeypatch):
    monkeypatch.setenv("CI", "true")
    run().assert_outcomes(skipped=1, failed=2, errors=1)
