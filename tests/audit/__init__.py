"""The audit: one seeded generator of studies, and the checks that are run on what it makes.

`python -m tests.audit` runs it, and docs/validation.md gives its method and its result.
"""
