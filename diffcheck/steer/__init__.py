"""Steers cases into the branches of a kernel's code that earlier ones have not reached."""
