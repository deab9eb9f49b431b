"""The reference genome and places on it."""
