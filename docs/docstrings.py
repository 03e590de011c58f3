"""Gives the reference page the docstrings that the searches put together on import."""

import griffe


class Assembled(griffe.Extension):
    def on_class_members(self, *, cls, agent, **_):
        if "__doc__" in cls.members:
            text = griffe.dynamic_import(cls.path).__doc__
            cls.docstring = griffe.Docstring(text, parent=cls, parser=agent.docstring_parser)
