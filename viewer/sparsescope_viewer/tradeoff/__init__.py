"""The budget of a search, and the pipelines that it tried."""
