"""Runs models in the real runtimes, always in a child process. It judges nothing."""
