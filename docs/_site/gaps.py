"""A Griffe extension for what inspection misses: lazy names, and methods that other functions make."""

import inspect

import griffe


class Gaps(griffe.Extension):
    """Fills them in from the live objects."""

    def on_module_instance(self, *, agent, **kwargs):
        agent.lines_collection = griffe.LinesCollection()  # no source is shown, and finding its lines is slow

    def on_module_members(self, *, node, mod, **kwargs):
        for name in getattr(node.obj, "__all__", ()):
            if inspect.ismethod(value := getattr(node.obj, name)):
                mod.set_member(name, _function(name, value))
            elif name not in mod.members and (inspect.isclass(value) or inspect.isfunction(value)):
                mod.set_member(name, griffe.Alias(name, f"{value.__module__}.{value.__name__}"))

    def on_class_members(self, *, node, cls, **kwargs):
        for name, value in vars(node.obj).items():
            if inspect.isfunction(value) and name in cls.members and cls.members[name].is_alias:
                cls.set_member(name, _function(name, value))


def _function(name, value):
    parameters = griffe.Parameters(*map(_parameter, inspect.signature(value).parameters.values()))
    docstring = griffe.Docstring(value.__doc__) if value.__doc__ else None
    return griffe.Function(name, parameters=parameters, docstring=docstring)


def _parameter(parameter):
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, kind=kind, default=default)
