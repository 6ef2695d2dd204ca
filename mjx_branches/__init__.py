"""Counterfactual branches in MuJoCo scenes."""
