"""Sets a search up, and makes its result. `check`, pytest and the command line all come here."""
