"""Fits the image purifier's denoiser and its perturbation estimator."""
