"""The CI gate: checks and their config, the baseline, saved repros, the base revision and `init`."""
