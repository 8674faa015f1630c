"""A Griffe extension for the methods that `in_place` and its like make, which have no definition to look up."""

import inspect

import griffe


class MadeMethods(griffe.Extension):
    """Describes each such method by its own signature and docstring."""

    def on_class_members(self, *, node, cls, **kwargs):
        for name, function in vars(node.obj).items():
            if inspect.isfunction(function) and name in cls.members and cls.members[name].is_alias:
                parameters = griffe.Parameters(*map(_parameter, inspect.signature(function).parameters.values()))
                docstring = griffe.Docstring(function.__doc__) if function.__doc__ else None
                cls.set_member(name, griffe.Function(name, parameters=parameters, docstring=docstring))


def _parameter(parameter):
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, kind=kind, default=default)
