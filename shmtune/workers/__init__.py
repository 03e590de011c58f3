"""Worker processes, the machine they run on and their progress ring."""
