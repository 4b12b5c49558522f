"""How a model is fitted: the guide, the objectives and the training loop."""
