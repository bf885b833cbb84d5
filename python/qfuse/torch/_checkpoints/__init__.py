"""Reads and writes checkpoints: their files, their tensors, and each kind of quantized layer."""
