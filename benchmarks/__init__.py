"""The studies and timings behind the manual's figures. They are not part of the wheel."""
