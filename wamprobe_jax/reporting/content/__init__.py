"""Builds a document from each kind of result."""
