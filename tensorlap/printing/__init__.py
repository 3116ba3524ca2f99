"""Expansions as text, LaTeX and pictures."""
