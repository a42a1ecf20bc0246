"""Puts findings into words, files and pages."""
