"""Diagrams and the shapes of the inputs to a plan: a list of steps. The only user of opt_einsum."""
