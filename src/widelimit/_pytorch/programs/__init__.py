"""Forecasts of the user's own program: their `build` and their `train`, run on narrow copies."""
