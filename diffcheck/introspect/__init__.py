"""What a kernel's own code says: its constants, its conditions, and the path that a call takes."""
