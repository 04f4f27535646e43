"""`anova` and its `Fit`: the table, the cross-check, the report and the saved file."""
