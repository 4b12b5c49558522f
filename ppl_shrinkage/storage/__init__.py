"""The model file. Classes describe their own state, and this package owns the bytes."""
