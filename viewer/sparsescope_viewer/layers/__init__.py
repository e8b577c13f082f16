"""The tree of modules and layers, with their figures."""
