"""Array kernels that know nothing of formulas or names."""
