"""The test loss against the width and against the number of rows. docs/formulas.md has both."""
