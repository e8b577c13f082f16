"""The example models: how each is trained and built."""
