"""What can be turned. `take` claims the knobs, and `controls` joins them for a set of processes."""
