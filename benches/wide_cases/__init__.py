"""The parts of `benches/wide.py`."""
