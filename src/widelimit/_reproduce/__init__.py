"""The figures of the two papers, as theory beside simulation."""
