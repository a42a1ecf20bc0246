"""Large cases: all of a result is screened against a plain one, and parts are judged in full."""
