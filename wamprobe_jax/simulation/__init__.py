"""Rolls worlds into suites of counterfactual branches."""
