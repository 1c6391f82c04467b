"""What the public functions return, and the ways to combine results."""
