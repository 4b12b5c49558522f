"""Real fits of awkward tables: their reports, and their interruption."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ppl_shrinkage.cli.training_table import TrainingTable
from ppl_shrinkage.tables.read.formats import open_table
from ppl_shrinkage.tables.reading import Reading
from tests.command_tables import EVERY_KIND, TINY


def training_table(table, **flags):
    table.to_csv("t.csv", index=False)
    with open_table(Path("t.csv"), reading := Reading(**flags)) as source:
        return TrainingTable.read(source, reading, "y", None, [], [])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_while_a_program_compiles_exits_with_130(tmp_path):
    EVERY_KIND.to_csv(tmp_path / "t.csv", index=False)
    # A process that starts in the background inherits no handler.
    code = "import signal as s; s.signal(2, s.default_int_handler); import ppl_shrinkage.__main__"
    with subprocess.Popen(
        [sys.executable, "-c", code, *TINY[:6], "--inference", "svi"],
        cwd=tmp_path,
        env=os.environ | {"JAX_LOG_COMPILES": "1"},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        # The first program that is slow to lower is one of training, and slow to compile too.
        for line in process.stderr:
            if (took := re.search(r"to MLIR .* in (\S+) sec", line)) and float(took[1]) > 0.1:
                break
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.slow
def test_the_report_draws_the_effects_of_times_durations_and_zoned_dates(run):
    rng = np.random.default_rng(0)
    hour, took, day = rng.integers(24, size=(3, 300))
    table = pd.DataFrame(
        {
            "hour": [f"{h}:00" for h in hour],
            "took": pd.to_timedelta(3 * took, "h"),
            "day": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(day, "D"),
            "y": 10 * np.sin(hour * np.pi / 12) + took + day,
        }
    )
    table.to_csv("t.csv", index=False)
    status, _, err = run(*TINY, "--steps", 600, "--report", "r.html")
    assert status == 0, err
    assert Path("r.html").read_text("utf-8").count('alt="Effect of') == 3
