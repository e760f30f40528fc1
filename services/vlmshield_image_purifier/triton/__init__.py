"""The networks on NVIDIA's Triton Inference Server."""

DENOISER = "vlmshield_denoiser"
UNET = "vlmshield_unet"
INPUTS = {DENOISER: ("pixels", "noise", "sigma"), UNET: ("sample", "timestep")}
OUTPUT = "output"
IDENTITY = "identity"
"""The parameter of a model's configuration that says which weights it holds."""
