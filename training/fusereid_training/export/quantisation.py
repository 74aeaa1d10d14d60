"""The int8 model for CPUs, which the core makes."""

from fusereid.model.quantisation import quantise

__all__ = ["quantise"]
