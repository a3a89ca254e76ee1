"""Decoding that the papers lack. Each file overrides hooks of a paper's generator."""
