"""The worst-case oracle: an array that tracks an error radius, and a rule for each step."""
