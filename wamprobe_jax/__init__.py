"""Counterfactual evaluation of robot world models."""

__version__ = "0.1.0"
