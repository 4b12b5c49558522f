"""What must be set before any library is imported, here and in each process that tests start."""

import os
import sys

# The install makes no bytecode. Unless the first import keeps it, each process compiles it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Each worker has one core, and OpenBLAS's and XLA's other threads would spin on the next worker's.
os.environ.setdefault("PJRT_NPROC", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
