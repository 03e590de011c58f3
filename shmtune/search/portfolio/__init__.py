"""Shares one budget among the searches of several kinds of model, and the fits that follow them.

family.py   one kind's search, and what it has found so far
blend.py    which of all their candidates make the model
turns.py    which search runs next, and when it must stop
"""
