"""Searches on GPUs. Begin with `use`, which plans them, and `runner`, which runs their jobs."""
