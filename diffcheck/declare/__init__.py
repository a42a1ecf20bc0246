"""What users declare: operators, implementations, their precision and their known faults."""
