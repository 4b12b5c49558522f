"""How an estimator is trained. `fit.py` reads from top to bottom, and the rest are its steps."""
