"""What each op costs, what fills the file, and where a change adds error.

`counting.count` needs no runtime. `whole.profile` adds to it all that running the model shows.
"""
