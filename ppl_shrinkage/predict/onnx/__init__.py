"""A fitted model as one ONNX graph. Start at `model.py`.

NumPy code that is run on a `Tensor` writes the graph, so the forward pass, the activations and the
likelihoods are shared with `predict`. Code that branches on values, or that pads and chunks rows,
cannot be traced. It is mirrored here, in a file named as the one that holds it.
"""
