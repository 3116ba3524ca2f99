"""From a model to a corrected answer. Nothing else in the package imports from here."""
