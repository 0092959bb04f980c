"""Every public name is documented, and usable with public names alone."""

import inspect
import re
import typing

import pytest

import unfold

PUBLIC_OBJECTS = {name: getattr(unfold, name) for name in unfold.__all__}


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] == "unfold"


def list_functions(name):
    """Return the function `name`, or the public methods and properties that the class `name` defines."""
    value = PUBLIC_OBJECTS[name]
    if not inspect.isclass(value):
        return {name: inspect.unwrap(value)} if inspect.isfunction(value) else {}
    functions = {}
    for key, member in vars(value).items():
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if inspect.isfunction(function) and is_ours(function) and (key == "__call__" or not key.startswith("_")):
            functions[key] = inspect.unwrap(function)
    return functions


def get_constructor_types(cls):
    """Return the types of the arguments of `__init__`, or of the fields of a named tuple, data class or model."""
    constructor = vars(cls).get("__init__")
    is_handwritten = inspect.isfunction(constructor) and constructor.__code__.co_filename == inspect.getfile(cls)
    annotations = typing.get_type_hints(constructor) if is_handwritten else get_field_types(cls)
    return {key: value for key, value in annotations.items() if key != "return"}


def get_field_types(cls):
    if hasattr(cls, "model_fields"):
        return {key: field.annotation for key, field in cls.model_fields.items()}
    annotations = typing.get_type_hints(cls)
    return {key: annotations[key] for key in inspect.get_annotations(cls) if not key.startswith("_")}


def list_undocumented(names, docstring):
    entries = re.findall(r"^\s+([\w*, ]+)(?: \(.*?\))?:", docstring or "", re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(entries)))
    return [name for name in names if name not in {"self", "cls", *documented} and not name.startswith("_")]


def is_framework_hook(cls, method_name):
    """Lightning and pydantic document the parameters of the methods that they call."""
    return any(method_name in vars(base) for base in cls.__mro__ if not is_ours(base)) and method_name != "forward"


def list_classes(annotation):
    if isinstance(annotation, list):  # the arguments of a Callable
        return [cls for argument in annotation for cls in list_classes(argument)]
    own = [annotation] if inspect.isclass(annotation) and is_ours(annotation) else []
    return own + list_classes(list(typing.get_args(annotation))) if typing.get_args(annotation) else own


@pytest.mark.parametrize("name", sorted(PUBLIC_OBJECTS))
def test_parameters_are_documented(name):
    value, missing = PUBLIC_OBJECTS[name], {}
    if inspect.isclass(value):
        assert vars(value).get("__doc__"), "no docstring"
        docstring = f"{value.__doc__}\n{value.__init__.__doc__}"
        if not typing.is_typeddict(value):  # its annotations describe the keys
            missing["constructor"] = list_undocumented(get_constructor_types(value), docstring)
    for key, function in list_functions(name).items():
        if not (inspect.isclass(value) and is_framework_hook(value, key)):
            inherited = inspect.getdoc(getattr(value, key)) if inspect.isclass(value) else None
            docstring = f"{function.__doc__ or ''}\n{inherited or ''}"
            missing[key] = list_undocumented(inspect.signature(function).parameters, docstring)
            missing[key] += [] if docstring.strip() else ["(no docstring)"]
    assert not any(missing.values()), "; ".join(f"{key}: {', '.join(names)}" for key, names in missing.items() if names)


@pytest.mark.parametrize("name", sorted(PUBLIC_OBJECTS))
def test_types_in_signatures_are_exported(name):
    value = PUBLIC_OBJECTS[name]
    annotations = [
        hint for function in list_functions(name).values() for hint in typing.get_type_hints(function).values()
    ]
    annotations += get_constructor_types(value).values() if inspect.isclass(value) else [value]
    private = {cls for cls in list_classes(annotations) if cls not in PUBLIC_OBJECTS.values()}
    assert not sorted(f"{cls.__module__}.{cls.__qualname__}" for cls in private)
