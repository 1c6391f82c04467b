"""The public functions: they check arguments and hand the work to a method."""
