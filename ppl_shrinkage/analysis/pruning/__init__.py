"""Making a fitted network smaller."""
