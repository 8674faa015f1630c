"""Reads the data in a pickle without running it.

`pickle.Unpickler` is not used, even with `find_class` restricted: it lets a file set attributes on whatever that
returns, and allocate memory by naming a large memo index. Here a file can only build containers and call `Maker`s.
"""

from __future__ import annotations

import pickletools
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .restore import Unreadable, check_depth

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINBYTES",
    "SHORT_BINBYTES", "NONE",
}  # fmt: skip
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_TUPLE": tuple, "EMPTY_SET": set}
_WORK_PER_BYTE = 250  # bytes of objects that may be hashed or copied for each byte of a pickle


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
    allowance = _WORK_PER_BYTE * len(data)

    def paid_for(items: Any, depth: int = 0) -> Any:
        """Items that are about to be hashed or copied. Two bytes name a value again, however large or deep it is."""
        nonlocal allowance
        check_depth(depth)
        for item in items:
            allowance -= sys.getsizeof(item)
            if allowance < 0:
                raise Unreadable("copies or hashes large values over and over, as no real checkpoint does")
            if isinstance(item, dict | list | tuple):
                paid_for(item, depth + 1)
        return items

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
                set.update(stack[-1], paid_for(items))
            case "SETITEM" | "SETITEMS":
                items = pop(2 if name == "SETITEM" else None)
                update = OrderedDict.update if isinstance(stack[-1], OrderedDict) else dict.update
                update(stack[-1], zip(paid_for(items[::2]), items[1::2], strict=True))
            case "GLOBAL":
                stack.append(find(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(find(".".join(paid_for(pop(2)))))
            case "BINPERSID":
                stack.append(persistent(*paid_for(pop(1))))
            case "REDUCE" if isinstance(stack[-2], Maker) and isinstance(stack[-1], tuple):
                maker, arguments = pop(2)
                stack.append(maker.function(*paid_for(arguments)))
            case "BUILD" if isinstance(stack[-2], OrderedDict):
                stack.pop()  # a state_dict's `_metadata`: the versions of PyTorch's own modules
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise Unreadable(f"uses the pickle instruction {name} for something other than tensors and plain data")
    if len(stack) != 1:
        raise Unreadable(f"is damaged: its pickle ends with {len(stack)} objects, not one")
    _height(stack[0], 0, {})
    return stack[0]


def _height(obj: Any, depth: int, known: dict[int, int]) -> int:
    """How deep containers nest in `obj`. Shared ones are visited once."""
    if isinstance(obj, Scaffold):
        raise Unreadable("holds a class, a function or a bare storage; in PyTorch, save only tensors and plain data")
    if isinstance(obj, dict | list | tuple | set) and id(obj) not in known:
        check_depth(depth)
        parts = [*obj, *obj.values()] if isinstance(obj, dict) else obj
        known[id(obj)] = max((1 + _height(part, depth + 1, known) for part in parts), default=0)
    height = known.get(id(obj), 0)
    check_depth(depth + height)
    return height
