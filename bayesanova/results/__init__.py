"""The public functions, and the result classes that they return."""
