"""One module for each command. `cli.py` declares their options, and imports only the one that is called."""
