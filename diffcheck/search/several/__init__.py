"""Tells one fault from another, so that a search can go on past each, and say where none is."""
