"""Reads the data in a pickle without running it.

`pickle.Unpickler` is not used, even with `find_class` restricted: it lets a file set attributes on whatever that
returns, and allocate memory by naming a large memo index. Here a file can only build containers and call `Maker`s.
"""

from __future__ import annotations

import pickletools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .restore import Unreadable, check_depth

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINBYTES",
    "SHORT_BINBYTES", "NONE",
}  # fmt: skip
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_TUPLE": tuple, "EMPTY_SET": set}


class Scaffold:
    """Something that helps to build the result, and must not be part of it."""


class Maker(Scaffold):
    """A function of ours that a pickle may call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def unpickle(data: bytes, find: Callable[[str], Any], persistent: Callable[[Any], Any]) -> Any:
    """The object in a pickle of protocol 2 to 5, given what its global names and its persistent ids stand for."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop(count: int | None = None) -> list[Any]:
        """The last `count` items, or those since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        if not 0 <= start <= len(stack):
            raise ValueError("its pickle takes more items than it has made")
        items, stack[start:] = stack[start:], []
        return items

    for opcode, operand, _ in pickletools.genops(data):
        argument: Any = operand
        match name := opcode.name:
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "NEWTRUE" | "NEWFALSE":
                stack.append(name == "NEWTRUE")
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop(None if name == "TUPLE" else int(name[-1]))))
            case "APPEND" | "APPENDS":
                items = pop(1 if name == "APPEND" else None)
                list.extend(stack[-1], items)
            case "ADDITEMS":
                items = pop()
                set.update(stack[-1], keys(items))
            case "SETITEM" | "SETITEMS":
                items = pop(2 if name == "SETITEM" else None)
                update = OrderedDict.update if isinstance(stack[-1], OrderedDict) else dict.update
                update(stack[-1], zip(keys(items[::2]), items[1::2], strict=True))
            case "GLOBAL":
                stack.append(find(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(find(".".join(pop(2))))
            case "BINPERSID":
                stack.append(persistent(stack.pop()))
            case "REDUCE" if isinstance(stack[-2], Maker) and isinstance(stack[-1], tuple):
                maker, arguments = pop(2)
                stack.append(maker.function(*arguments))
            case "BUILD" if isinstance(stack[-2], OrderedDict):
                stack.pop()  # a state_dict's `_metadata`: the versions of PyTorch's own modules
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise Unreadable(f"uses the pickle instruction {name} for something other than tensors and plain data")
    (result,) = stack
    _height(result, 0, {})
    return result


def keys(items: list[Any]) -> list[Any]:
    """Items that are about to be hashed. Hashing a nested tuple could overflow the C stack, or never end."""
    found = list.copy(items)
    if any(isinstance(part, tuple) for item in found if isinstance(item, tuple) for part in item):
        raise Unreadable("has a tuple within a tuple as a key, which minigrad does not read")
    return found


def _height(obj: Any, depth: int, known: dict[int, int]) -> int:
    """How deep containers nest in `obj`. Shared ones are visited once."""
    if isinstance(obj, Scaffold):
        raise Unreadable("holds a class, a function or a bare storage; in PyTorch, save only tensors and plain data")
    if isinstance(obj, dict | list | tuple) and id(obj) not in known:
        check_depth(depth)
        parts = obj.values() if isinstance(obj, dict) else obj
        known[id(obj)] = max((1 + _height(part, depth + 1, known) for part in parts), default=0)
    height = known.get(id(obj), 0)
    check_depth(depth + height)
    return height
