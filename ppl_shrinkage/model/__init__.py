"""What is believed: priors, layers and likelihoods, as NumPyro programs."""
