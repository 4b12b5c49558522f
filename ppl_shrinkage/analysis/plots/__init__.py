"""Figures. They are built without pyplot, so they need no screen and change no global state."""
