"""Judges what models do in the real runtimes: the check, accuracy and cost."""
