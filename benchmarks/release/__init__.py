"""Today's diffcheck beside an earlier release, in one run."""
