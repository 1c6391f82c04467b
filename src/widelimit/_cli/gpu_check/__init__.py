"""The parts of `widelimit check-gpu`."""
