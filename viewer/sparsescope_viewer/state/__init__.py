"""What the window knows, with no widgets. Views observe it, and send it commands."""
