import pandas as pd
import pytest

from ppl_shrinkage.tables.parsing import Parser
from ppl_shrinkage.tables.read.formats import open_table
from ppl_shrinkage.tables.reading import Reading


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The values in a file with that content, which is called "sample.dat"."""
    path = tmp_path_factory.mktemp("tables") / "sample.dat"

    def read(content, names=None, **flags):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(path, reading := Reading(**flags)) as table:
            frame = table.read(table.find(names or table.names))
        parser = Parser(table.origin, reading)
        parsed = parser.parse(parser.cells(frame), {})
        return pd.DataFrame({name: values for name, (_, values) in parsed.items()})

    return read
