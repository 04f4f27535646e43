"""Coverage, false positives and widths at fixed truths.

Calibration draws the truth from the prior, so it cannot see a prior that misleads. Here each
scenario fixes the treatment effects, simulates only the units and the noise, and puts its questions
to each analysis with default settings.
"""
