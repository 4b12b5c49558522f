"""From a network's outputs to a predictive distribution, adjusted on out-of-fold rows."""
