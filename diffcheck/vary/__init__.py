"""Searches by running the user's own input code again, with other parameters and random draws."""
