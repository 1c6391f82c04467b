"""What the public functions return, and the ways to combine results.

`Curve` and `Spectrum` are in `_descriptions/curve.py` and `_theory/spectrum.py`, because pickles of
the first release look for them there.
"""
