"""The worst-case oracle: an array that tracks an error radius, and a rule for each step.

Specs have to be untiled: the radius grows with each tile, and a spec's one order of summation
would reject the others.
"""
