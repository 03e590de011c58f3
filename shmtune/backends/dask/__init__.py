"""Slots and shared memory on the workers of a Dask cluster.

    caller                        Dask worker                          its slots
    Roster ── a lease each ─────▶ Station: holds parcels and slots
    Call ──── one task ─────────▶ relay: watches the clock ── call ──▶ the fits
         ◀─── events, result ────                          ◀─ pipe ──
    Depot ─── chunks, partitions ▶ one parcel a host, which all its stations hold

The scheduler and the workers import these modules, so they load nothing heavy. Users' objects pass
through a Dask worker as bytes, and only a slot unpickles them.
"""
