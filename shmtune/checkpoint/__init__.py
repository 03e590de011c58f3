"""One file holds the trials, for resuming, and a journal, for reports. Begin with `resume`."""
