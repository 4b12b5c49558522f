"""EM on the scales, with a Gauss-Newton covariance over the weights: linearised Laplace."""
