"""`SVC` and `SVR`, on the solver in `shmtune.svm`. Begin with `planning`."""
