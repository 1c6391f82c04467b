"""Everything that touches PyTorch, which is imported only when a caller asks for it."""
