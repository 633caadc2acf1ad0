"""The Triton model repository, and inference from it."""
