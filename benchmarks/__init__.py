"""bayesanova beside its peers: `python -m benchmarks [NAME ...]`. See docs/benchmarks.md."""
