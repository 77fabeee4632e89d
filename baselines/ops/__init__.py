"""Tensor operations whose fastest form depends on the device."""
