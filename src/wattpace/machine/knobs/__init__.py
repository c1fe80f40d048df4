"""What can be turned. `controls` joins the knobs for one set of processes."""
