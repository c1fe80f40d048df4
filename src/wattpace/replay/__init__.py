"""Recorded and modelled servers that offer what a real machine offers, and their scoring."""
