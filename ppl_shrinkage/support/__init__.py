"""Checks of arguments, safe writing of files, and arithmetic on either kind of array."""
