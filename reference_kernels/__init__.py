"""What each op means: one module per family."""
