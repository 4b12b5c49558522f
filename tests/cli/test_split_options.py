"""What `fit` refuses of --group, --time and --likelihood."""

import pytest

from tests.command_tables import FIT, write_shop_table


@pytest.fixture
def table(run):
    return write_shop_table()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--group", "shop", "--time", "day"), "Keep one"),
        (("--time", "sales"), "is the target"),
        (("--time", "shop", "--categorical", "shop"), "needs dates or numbers"),
        (("--group", "shop", "--members", 1), "one network sees them all"),
        (("--likelihood", "mixture", "--task", "classification"), "Keep one"),
    ],
)
def test_refusals(run, table, options, message):
    status, _, errors = run(*FIT, *options)
    assert status != 0 and message in errors
