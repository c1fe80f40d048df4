"""Launching a process, its user and its signals."""
