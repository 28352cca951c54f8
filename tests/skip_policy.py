"""A test skips if its tool cannot be installed here. In CI, only a GPU test may skip."""

import os

import pytest
from installer import InstallError


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    return (yield from _skipped_only_if_allowed(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _skipped_only_if_allowed(item))


def _skipped_only_if_allowed(item):
    try:
        return (yield)
    except (InstallError, pytest.skip.Exception) as cause:
        if os.environ.get("CI") and not item.get_closest_marker("gpu"):
            pytest.fail(f"only a GPU test may skip in CI: {cause}", pytrace=False)
        if isinstance(cause, InstallError):
            pytest.skip(str(cause))
        raise
