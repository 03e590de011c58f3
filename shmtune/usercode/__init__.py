"""What a fit can see of the calling process, and how that reaches a worker."""
