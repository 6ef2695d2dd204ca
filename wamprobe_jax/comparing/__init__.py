"""Comparisons of finished runs, and statistics of users' tables."""
