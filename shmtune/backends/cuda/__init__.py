"""The backend for this machine's GPUs, beside its cores. Begin with `backend.py`.

backend.py     plans a run, and sorts its jobs into those for a GPU and the others
requests.py    which candidates ask for a GPU
devices.py     which GPUs there are, and whether XGBoost sees them, as `probe.py` answers
sizing.py      how many workers each GPU gets
workers.py     those workers, and what is done when a GPU is full
server.py      the process that holds the data on a GPU, and how workers borrow rows from it
problem.py     inside a worker: folds on the GPU, and scoring them
xgboost.py     the shortcut for XGBoost, whose bin edges come from `cuts.py`
"""
