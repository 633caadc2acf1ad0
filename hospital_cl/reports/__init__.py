"""Documents to HTML and CSV."""
