"""Forecasts from repeated runs of small copies of a network.

planner: which runs next?  →  runner: scores of one run  →  estimator: curve and error bar
"""
