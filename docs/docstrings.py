"""Gives the reference page the docstrings that are put together on import."""

import griffe


class Assembled(griffe.Extension):
    def on_class_members(self, *, cls, agent, **_):
        if "__doc__" in cls.members:
            text = griffe.dynamic_import(cls.path).__doc__
            cls.docstring = griffe.Docstring(text, parent=cls, parser=agent.docstring_parser)

    def on_function_instance(self, *, func, agent, **_):
        if func.docstring and "{own}" in func.docstring.value:
            text = griffe.dynamic_import(func.path).__doc__
            func.docstring = griffe.Docstring(text, parent=func, parser=agent.docstring_parser)
