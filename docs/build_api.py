"""Write api.md from the docstrings of the public names."""

import inspect
import re
from pathlib import Path

import mtgraph as mt
from mtgraph.distributions.base import Distribution
from mtgraph.models.base import Model

PAGE = Path(__file__).with_name("api.md")
BASES = {"Model": Model, "Distribution": Distribution, "mt.losses.Loss": mt.losses.Loss}
INTRODUCTION = """# API reference

Built from the docstrings by `python docs/build_api.py`. What all models, distributions and losses
share is described once, under `Model`, `Distribution` and `mt.losses.Loss`.
"""


def signature(function):
    try:
        found = inspect.signature(function)
    except ValueError:
        return ""
    plain = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(plain))


def entry(name, value, level):
    call = signature(value) if callable(value) and value not in BASES.values() else ""
    text = re.sub(r"\n+Examples\n-+\n", "\n\n", inspect.getdoc(value))
    heading = f"{name.rpartition('.')[2]}{call}\n\n" if call else ""
    return f"{'#' * level} `{name}`\n\n```text\n{heading}{text}\n```\n"


def members(cls, described):
    """The public methods that a class adds to those described before it."""
    for name, member in inspect.getmembers(cls, inspect.isroutine):
        function = inspect.unwrap(getattr(member, "__func__", member))
        is_ours = (getattr(function, "__module__", None) or "").startswith("mtgraph")
        is_shared = any(
            cls is not base and issubclass(cls, base) and hasattr(base, name)
            for base in BASES.values()
        )
        if (
            is_ours
            and not is_shared
            and name[0] != "_"
            and function.__doc__
            and function not in described
        ):
            described.add(function)
            yield name, member


def public_names():
    yield from BASES.items()
    values = {name: getattr(mt, name) for name in mt.__all__}
    yield from ((f"mt.{name}", v) for name, v in values.items() if not inspect.ismodule(v))
    for prefix, module in values.items():
        for name in module.__all__ if inspect.ismodule(module) else []:
            if (value := getattr(module, name)) not in (*values.values(), *BASES.values()):
                yield f"mt.{prefix}.{name}", value


def build():
    parts, described = [INTRODUCTION], set()
    for name, value in public_names():
        parts.append(entry(name, value, 2))
        if inspect.isclass(value):
            parts += [entry(f"{name}.{m}", method, 3) for m, method in members(value, described)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(build(), "utf-8")
