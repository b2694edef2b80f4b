"""Marks single cases of a parametrized test with their tier."""

import pytest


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
