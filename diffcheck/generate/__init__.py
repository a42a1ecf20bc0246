"""Makes adversarial inputs: domain -> recipe -> Case."""
