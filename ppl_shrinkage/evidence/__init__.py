"""The Gauss-Newton algebra behind the evidence, on NumPy's arrays or JAX's."""
