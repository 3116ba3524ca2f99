"""Syntax tree to polynomial: names, scopes, free indices and ranges."""
