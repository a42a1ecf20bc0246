"""What the parts of a search say to each other: problems, steps, verdicts and events."""
