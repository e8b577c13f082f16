"""The charts of the window and the report. Importing any module here imports matplotlib, which takes a while."""
