"""How long a user waits for the default on small real tables, beside another release."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ppl_shrinkage.benchmark.real_tables import CLASSES, load_table
from ppl_shrinkage.benchmark.timing import first_use


def measure(names: Sequence[str], against: Path | None) -> Iterator[dict[str, Any]]:
    """In seconds, on each table's first split. `against` is a checkout of another release."""
    if against and not (against / "ppl_shrinkage").is_dir():
        raise ValueError(f"{against} holds no ppl_shrinkage. Name the root of a checkout.")
    checkouts = {"this": Path(__file__).parents[3]} | ({"other": against} if against else {})
    for name in names:
        table = load_table(name)
        train, test = table.rows_of_split(0)
        split = table.x.iloc[train], table.y[train], table.x.iloc[test], name in CLASSES
        for release, checkout in checkouts.items():
            with TemporaryDirectory() as folder:
                Path(folder, "split").write_bytes(pickle.dumps(split))
                times = _run("fit", folder, checkout) | _run("load", folder, checkout)
            yield {"table": name, "release": release, **times}


def _run(job: str, folder: str, checkout: Path) -> dict[str, float]:
    settings = {"PYTHONPATH": str(checkout), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-P", first_use.__file__, job, folder]
    return json.loads(subprocess.check_output(command, env=os.environ | settings))
