"""Helpers that tests in every folder share."""

import os

import pytest


def missing(reason):
    """Skip a test whose service is absent, except in CI, which must provide everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
