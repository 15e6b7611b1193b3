"""What gets checked: our own kernels, framework adapters and custom ops."""
