"""Finding what depends on the width in the user's code. docs/formulas.md has the method."""
