"""Variational EM: the guide, the objectives and the training loop."""
