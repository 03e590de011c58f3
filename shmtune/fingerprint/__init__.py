"""Tells a checkpoint whether a value is the one that it saw in an earlier run.

Start at `hashing.fingerprint`. Nothing is imported here, because a Pool's workers use parts of this
package and must start without scikit-learn.
"""
