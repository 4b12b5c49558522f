"""The schema of format 3: every object that a file can hold, by its tag, with its fields.

The tags and the fields' names are the file format. The classes behind them may move or be renamed.
"""

from ppl_shrinkage.storage.schema import estimators, fits, model, tables

SCHEMA = model.SCHEMA | fits.SCHEMA | tables.SCHEMA | estimators.SCHEMA
