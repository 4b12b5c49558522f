import pytest


def slow_except(cases, *quick):
    """The `cases` of a parametrised test, all marked `slow` but the `quick` ones."""
    assert all(case in cases for case in quick)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
