"""Views of a results file."""
