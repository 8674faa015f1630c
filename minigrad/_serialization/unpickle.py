"""Reads what a pickle says without running it.

`pickle.Unpickler` is not used, even with `find_class` restricted: it lets a file set attributes on whatever that
returns, and allocate memory by naming a large memo index. Here a file can only build lists, dicts, tuples and sets.
Everything else that it asks for is noted in a `Pickled` record, and rebuild.py decides what becomes of that.
"""

from __future__ import annotations

import pickletools
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import quote, unquote

from .restore import Unreadable, check_depth

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8", "NONE",
}  # fmt: skip
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_TUPLE": tuple, "EMPTY_SET": set}
# Protocol 2 has Python 2's names, and NumPy and pathlib have moved their own.
_MODULES = {
    "__builtin__": "builtins", "copy_reg": "copyreg", "pathlib._local": "pathlib",
    "numpy.core.multiarray": "numpy._core.multiarray", "numpy.core.numeric": "numpy._core.numeric",
}  # fmt: skip
_BUILTINS = {"xrange": "range", "long": "int", "unicode": "str"}
_MAX_NAME = 1000
_WORK_PER_BYTE = 250  # bytes of objects that may be hashed or copied for each byte of a pickle
_WORK_PER_PAIR = 150  # a dict's items take much longer to rebuild than their size says

PERSISTENT = "<persistent id>"  # the module of the records that stand for data outside the pickle


@dataclass(eq=False, repr=False, slots=True)
class Pickled:
    """How a pickle says to make an object: call `module.name(*args)`, then give it `items`, `pairs` and `state`."""

    module: str
    name: str
    args: tuple[Any, ...] | None = None  # None for the class or the function itself
    new: bool = False  # whether the arguments are for `__new__` alone
    state: Any = None
    items: list[Any] = field(default_factory=list)
    pairs: list[tuple[Any, Any]] = field(default_factory=list)

    @property
    def path(self) -> str:
        """The full name of the class or the function."""
        return f"{self.module}.{self.name}"


class Budget:
    """Keeps the work in proportion to the pickle, in which two bytes name a value again, however large it is."""

    def __init__(self, size: int) -> None:
        self._left = _WORK_PER_BYTE * size

    def pay(self, value: Any) -> Any:
        """A built-in value that is about to be copied or walked."""
        self._left -= sys.getsizeof(value) + (_WORK_PER_PAIR * len(value) if isinstance(value, dict) else 0)
        if self._left < 0:
            raise Unreadable("copies or hashes large values over and over, as no real checkpoint does")
        return value

    def keys(self, keys: Iterable[Any], depth: int = 0) -> Any:
        """Values that are about to be hashed."""
        check_depth(depth)
        for key in keys:
            if isinstance(self.pay(key), tuple | frozenset):
                self.keys(key, depth + 1)
        return keys


def unpickle(file: IO[bytes], budget: Budget, long_text: bool = True) -> tuple[Any, list[Pickled]]:
    """The next pickle in a file, of protocol 2 to 5, and the records of its persistent ids.

    Without `long_text`, Python 2's strings of 256 bytes or more stay bytes, which is far quicker for large arrays.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    persistent: list[Pickled] = []

    def pop(count: int | None = None) -> list[Any]:
        """The last `count` items, or those since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        if not 0 <= start <= len(stack):
            raise ValueError("its pickle takes more items than it has made")
        items, stack[start:] = stack[start:], []
        return items

    def name_line() -> bytes:
        """Names are UTF-8, and `genops` would take nothing but ASCII. What is cut short here is too long anyway."""
        return quote(file.readline(5 * _MAX_NAME).removesuffix(b"\n")).encode() + b"\n"

    source: Any = types.SimpleNamespace(read=file.read, readline=name_line)
    for opcode, operand, _ in pickletools.genops(source):
        argument: Any = operand
        match name := opcode.name:
            case _ if name in _LITERALS:
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _ if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "NEWTRUE" | "NEWFALSE":
                stack.append(name == "NEWTRUE")
            case "BINSTRING" if not long_text and len(argument) > 255:
                stack.append(argument.encode("latin-1"))
            case "SHORT_BINSTRING" | "BINSTRING":  # Python 2's, for text and for bytes. `genops` reads it as Latin-1.
                stack.append(argument.encode("latin-1").decode(errors="surrogateescape"))
            case "MARK":
                marks.append(len(stack))
            case "POP" | "POP_MARK":
                pop(1 if name == "POP" else None)
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop(None if name == "TUPLE" else int(name[-1]))))
            case "FROZENSET":
                stack.append(frozenset(budget.keys(pop())))
            case "APPEND" | "APPENDS":
                items = pop(1 if name == "APPEND" else None)
                list.extend(stack[-1].items if _is_object(stack[-1]) else stack[-1], items)
            case "ADDITEMS":
                items = pop()
                set.update(stack[-1], budget.keys(items))
            case "SETITEM" | "SETITEMS":
                items = pop(2 if name == "SETITEM" else None)
                pairs = zip(budget.keys(items[::2]), items[1::2], strict=True)
                if _is_object(stack[-1]):
                    stack[-1].pairs += pairs
                else:
                    dict.update(stack[-1], pairs)
            case "GLOBAL":
                stack.append(_named(*map(unquote, argument.split(" "))))
            case "STACK_GLOBAL":
                stack.append(_named(*pop(2)))
            case "BINPERSID":
                match pop(1)[0]:
                    case "module", Pickled() as cls, *_:  # before PyTorch 1.6 a class came with its source
                        stack.append(cls)
                    case tuple(identity):
                        persistent.append(Pickled(PERSISTENT, "storage", identity))
                        stack.append(persistent[-1])
                    case _:
                        raise ValueError("its pickle describes a storage wrongly")
            case "REDUCE" | "NEWOBJ" if type(stack[-2]) is Pickled and type(stack[-1]) is tuple:
                callee, args = pop(2)
                stack.append(_called(callee, budget.pay(args), name == "NEWOBJ"))
            case "NEWOBJ_EX":
                stack.append(Pickled("copyreg", "__newobj_ex__", tuple(pop(3))))
            case "BUILD" if _is_object(stack[-2]):
                state = stack.pop()
                stack[-1].state = state
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise Unreadable(f"uses the pickle instruction {name} as no checkpoint does")
    if len(stack) != 1:
        raise Unreadable(f"is damaged: its pickle ends with {len(stack)} objects, not one")
    return stack[0], persistent


def _is_object(item: Any) -> bool:
    return type(item) is Pickled and item.args is not None


def _named(module: Any, name: Any) -> Pickled:
    if type(module) is not str or type(name) is not str or len(module) + len(name) > _MAX_NAME:
        raise Unreadable(f"is damaged: the name of a class or a function is not text of up to {_MAX_NAME} characters")
    return Pickled(_MODULES.get(module, module), _BUILTINS.get(name, name) if module == "__builtin__" else name)


def _called(callee: Pickled, args: tuple[Any, ...], new: bool) -> Pickled:
    if callee.args is not None:
        return Pickled("operator", "call", (callee, *args))
    match callee.path, args:
        case "builtins.getattr", (Pickled(args=None) as outer, str(inner)):  # how protocol 2 names a nested class
            return _named(outer.module, f"{outer.name}.{inner}")
    return Pickled(callee.module, callee.name, args, new)
