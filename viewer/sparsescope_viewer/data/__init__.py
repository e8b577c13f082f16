"""The data that is loaded, and the accuracy on it."""
