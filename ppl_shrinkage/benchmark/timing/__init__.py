"""The cost of a training step, and its two yardsticks."""
