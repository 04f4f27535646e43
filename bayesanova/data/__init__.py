"""Frames and files in; the bundled data sets."""
