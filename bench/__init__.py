"""Benchmarks of mrspark against the tools that its users would otherwise pick."""

from pathlib import Path

CHECKOUT = Path(__file__).absolute().parent.parent
