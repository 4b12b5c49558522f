"""The model file: the archive, the schema of what it holds, and the upgrades of older formats."""
