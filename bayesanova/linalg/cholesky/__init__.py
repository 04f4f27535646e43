"""A blocked Cholesky factorisation: the `pattern`, the `products` on it, and their `factor`."""
