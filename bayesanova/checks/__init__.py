"""Whether a fitted model could have produced its data, and whether its posterior can be trusted."""
