"""Turn a results folder into one self-contained HTML page."""
