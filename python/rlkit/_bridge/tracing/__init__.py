"""Turns a PyTorch module or loss into rlkit's graph. docs/architecture.md says how."""
