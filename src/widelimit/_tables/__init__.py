"""From a table to a data set's arrays: choosing targets, encoding columns, scaling and splitting.

Most of these modules load pandas, so they are imported where they are first needed.
"""
