"""The values of tensors: arrays, plain fills, and weights that stay on disk."""
