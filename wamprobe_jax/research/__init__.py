"""The research loop: a task folder, its recorded tries, and one final score."""
