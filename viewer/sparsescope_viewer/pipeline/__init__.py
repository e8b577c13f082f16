"""The passes, their options, and what they come to."""
