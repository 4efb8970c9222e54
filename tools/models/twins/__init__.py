"""The parts of hf_twins.py."""
