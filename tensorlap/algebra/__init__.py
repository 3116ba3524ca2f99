"""Exact algebra on sums of diagrams: canonical form, derivatives, Isserlis' theorem and series."""
