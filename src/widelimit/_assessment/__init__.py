"""Whether a question fits the theory, and how good its answer is beside simple baselines."""
