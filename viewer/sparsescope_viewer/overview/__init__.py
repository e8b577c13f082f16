"""The whole model at a glance, and what would gain most."""
