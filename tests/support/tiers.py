"""Marks single cases of a parametrized test with their tier."""

import os

import pytest

from tools.coverage_startup import PYTEST_VARIABLE


def thorough_except(quick_case, cases):
    """Return the cases, each marked `thorough` but the one that `make test` runs."""
    assert quick_case in cases
    params = []
    for case in cases:
        if case == quick_case:
            params.append(case)
        else:
            params.append(pytest.param(case, marks=pytest.mark.thorough))
    return params


not_under_coverage = pytest.mark.skipif(
    PYTEST_VARIABLE in os.environ, reason="measuring coverage loads modules, and keeps a thread awake"
)
