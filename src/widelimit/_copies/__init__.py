"""Forecasts from repeated runs of small copies of a network.

planner: which runs next?  →  runner: one record for each run  →  estimator: curve and error bar
"""
