import pytest

from ppl_shrinkage.estimators.recipe import fit
from tests import handmade


@pytest.fixture(autouse=True)
def train_nothing(monkeypatch):
    """Here `fit` gets hand-made weights. The commands really train in tests/end_to_end."""
    monkeypatch.setattr(fit, "fit_table", handmade.fit_table)
