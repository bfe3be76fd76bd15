"""Inline code."""
