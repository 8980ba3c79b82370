"""Turns a PyTorch module and its loss into a model file. docs/capture.md describes how."""

from .api import capture

__all__ = ["capture"]
