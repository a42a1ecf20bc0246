"""How long a verdict takes. Each module is a command."""
