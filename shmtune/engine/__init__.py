"""Plans a search and runs its jobs."""
