"""The backend for a Dask cluster. `backend.py` is the door.

    caller                            Dask worker                        its worker processes
    Membership ── a lease each ─────▶ Agent: holds objects and processes
    DaskWorker ── one task a call ──▶ relay ─────────────── call ──────▶ `serving`: the fits
               ◀─ events, result ───        ◀────────────── events ────
    StoredObject ─ chunks ──────────▶ one copy on each host, which all its agents hold

`pool.py` runs searches whose data is whole on every host, and `training.py` those over
`xgboost.dask`. Dask's scheduler and workers import `agent`, `hosts`, `relay`, `sealed`, `intake`,
`partitions` and `tables`, so these load nothing heavy. Users' objects pass through a Dask worker as
bytes, and only a worker process unpickles them.
"""
