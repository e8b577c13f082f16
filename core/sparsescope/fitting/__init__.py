"""Refits a changed model's layers on data, so that each makes up for its own error and for those before it."""
