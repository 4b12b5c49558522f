"""A fitted table model, evaluated in NumPy and SciPy. Nothing here imports JAX or scikit-learn."""
