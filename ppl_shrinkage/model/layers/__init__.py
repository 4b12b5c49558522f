"""The one forward pass: layers whose weights and scales are NumPyro sample sites."""
