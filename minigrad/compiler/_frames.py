"""Watches the Python of a traced call, one instruction at a time, and tells a `GuardBuilder` what each one reads.

Python does not show a frame's stack, so each `Frame` keeps a copy of its top. An entry there is the value itself if it
came from a constant, a variable, an attribute or an item, and else UNKNOWN. Whatever lies below has escaped.
"""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any

from .._tensor import Tensor
from ..nn._module import Module
from ..ops import from_dlpack, from_numpy
from ..ops._planning.trace import CompileError, Trace
from . import _known as known
from ._builder import UNKNOWN, GuardBuilder, Unguardable
from ._bytecode import Decoded, instructions, may_return_true
from ._guards import MISSING, is_value
from ._readings import Built, Reading

_NULL, _ITEM = object(), object()  # a call's empty entry, and the method `item` of an unknown object
_TENSOR_PROPERTIES = {
    id(x.fget.__code__): name
    for name, x in vars(Tensor).items()
    if isinstance(x, property) and x.fget and name[0] != "_"
}
_BORROWING = {id(from_numpy.__code__), id(from_dlpack.__code__)}  # Python may change the array between two ops
_READINGS = {
    id(Tensor.item.__code__): Tensor.item,
    id(Tensor.__float__.__code__): float,
    id(Tensor.__int__.__code__): int,
}
# Whatever runs under these modules is the business of an import, a cache, a finaliser or a backend.
_OPAQUE = ("importlib.", "_frozen_importlib", "abc.", "weakref.", "minigrad.backends.")
# These may run although the call has not reached them, on behalf of something that it has.
_IMPLICIT = (*_OPAQUE, "numpy.", "cupy.", "collections.abc.", "_weakrefset.", "namedtuple_")
# Our frames that return what the function that they call does.
_WRAPPING = ("minigrad.compiler.", "minigrad.nn._module.", "minigrad.autograd._modes.", "minigrad.amp._autocast.")
_WRAPPERS = ("__call__", "switched")
_HELPERS = {"minigrad", "ml_dtypes", "cupyx", "mpi4py", *sys.stdlib_module_names}


class Monitor:
    """Follows the code that runs in `watch`, until the trace is refused."""

    def __init__(self, trace: Trace, builder: GuardBuilder, containers: list[Any]) -> None:
        self.trace, self.builder = trace, builder
        self.containers = {id(x) for x in containers}  # those among the arguments, whose identity no key holds
        self.frames: dict[FrameType, Frame] = {}
        self.returned: Any = None  # a Reading or a Built, if the call returns one
        self._nested: dict[int, CodeType] = {}  # the code of the functions that the call may define
        self._thread, self._collecting, self._before = threading.get_ident(), False, sys.gettrace()

    def watch(self, call: Callable[[], Any]) -> Any:
        """Make the call. For that long, this takes the place of any debugger or coverage tool."""
        self._root, ours = sys._getframe(), self._on_call
        self._root.f_trace_opcodes = True  # Python 3.12 reports no instructions unless some frame has asked before
        starts, stops = (functools.partial(self._on_collection, edge) for edge in ("start", "stop"))
        gc.callbacks.insert(0, starts)
        gc.callbacks.append(stops)
        sys.settrace(ours)
        try:
            return call()
        finally:
            if sys.gettrace() is not ours and not self.trace.refusal:
                self.trace.refusal = "the call was interrupted while it was watched"
            sys.settrace(self._before)
            gc.callbacks.remove(starts)
            gc.callbacks.remove(stops)
            while self.frames:
                self.frames.popitem()[0].f_trace = None
            del self._root

    def _on_collection(self, edge: str, phase: str, info: Any) -> None:
        """What the collector finalises is no part of the call, and nor are its other callbacks."""
        if phase == edge and threading.get_ident() == self._thread:
            self._collecting = phase == "start"

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        caller = self.frames.get(frame.f_back)  # type: ignore[arg-type]
        is_ours = not caller and known.is_trusted(frame.f_code) and id(frame.f_code) not in _BORROWING
        if is_ours or self._collecting or self.trace.paused:
            return None
        return self.guarded(self._enter, frame, caller)

    def guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Do part of the watching. If it fails for any reason, the call goes on unwatched."""
        try:
            if not self.trace.refusal:
                return action(*arguments)
            reason = None
        except Unguardable as error:
            reason = error.args
        except CompileError:
            raise
        except Exception as error:
            reason = f"this line, where the compiler met {error!r},", "move it out of the function"
        sys.settrace(self._before)
        if reason:
            self.trace.refuse(*reason)
        return None

    def _enter(self, frame: FrameType, caller: Frame | None) -> Any:
        code = frame.f_code
        if id(code) in _BORROWING:
            raise Unguardable("a tensor over an array's own memory", "make it outside, or copy with minigrad.tensor")
        if caller:
            caller.calls(frame)
        if known.is_trusted(code) or (not caller and _runs_our_generator(frame)):
            return None
        between = [_module(x) for x in self.unwatched_callers(frame)]
        if any(module.startswith(_OPAQUE) for module in between):
            return None
        if id(code) not in self.builder.functions and id(code) not in self._nested:
            if _module(frame) == "abc." and caller:
                self.builder.abstract_classes()
            if _is_helper(frame, between):
                return None
            raise Unguardable(f"{code.co_qualname}, which is called in a way that is not followed,", "call it outside")
        if self.returned:  # it is not what the call returns, then
            raise _reading_used()
        if code.co_name == "__exit__" and not code.co_qualname.startswith("_GeneratorCont") and may_return_true(code):
            raise Unguardable("a context manager that may catch the error of an op", "use it outside the function")
        self.builder.start(code)
        self._nested.update({id(x): x for x in code.co_consts if type(x) is CodeType})
        self.frames[frame] = state = Frame(self, frame)
        for packed in map(frame.f_locals.get, filter(None, inspect.getargs(code)[1:])):  # *args and **kwargs
            state.escape([*packed.values()] if type(packed) is dict else [*packed] if type(packed) is tuple else [])
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = state.on_event, False, True
        return state.on_event

    def unwatched_callers(self, frame: FrameType) -> Iterator[FrameType]:
        """The frames from this one's caller up to the nearest that is watched."""
        while (frame := frame.f_back) and frame not in self.frames and frame is not self._root:  # type: ignore[assignment]
            yield frame


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _runs_our_generator(frame: FrameType) -> bool:
    """Whether this enters or leaves a `contextmanager` of ours. The user's own have that code watched otherwise."""
    is_manager = _module(frame) == "contextlib." and frame.f_code.co_qualname.startswith("_GeneratorContextManager.")
    generator = getattr(frame.f_locals["self"], "gen", None) if is_manager else None
    return type(generator) is GeneratorType and known.is_trusted(generator.gi_code)


def _is_helper(frame: FrameType, between: list[str]) -> bool:
    """Whether code that the call has not reached runs on behalf of something that it has. `between` are its callers."""
    module = _module(frame)
    is_generated = module.startswith("minigrad.") and frame.f_code.co_filename.startswith("<")  # as for a dataclass
    if is_generated or module == "minigrad." or module.startswith(_IMPLICIT):
        return True
    return bool(between) and (module.partition(".")[0] in _HELPERS or "minigrad._core.dispatch." in between)


def _holds_reading(entry: Any) -> bool:
    return type(entry) in (Reading, Built)


class Frame:
    """One running function. A method for each action of `_bytecode` does to `stack` what the instruction will do."""

    def __init__(self, monitor: Monitor, frame: FrameType) -> None:
        self.monitor, self.builder, self.frame = monitor, monitor.builder, frame
        self.table = instructions(frame.f_code)
        self.stack: list[Any] = []
        self.readings: dict[str, Any] = {}  # the locals that hold one
        self.last: Decoded | None = None
        self.steps = 0  # the length of the trace before the last instruction
        self.callee: Any = None  # of the instruction that is running
        self.pending_name = ""  # an attribute that it reads from an unknown object

    def on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        """What Python calls before each instruction, for an exception, and on leaving the frame."""
        return self.monitor.guarded(self._event, event)

    def _event(self, event: str) -> Any:
        trace, instruction = self.monitor.trace, self.table.get(self.frame.f_lasti)
        if event == "opcode" and instruction is self.last:
            return self.on_event
        self._search_pending()
        if self.last and self.last.may_catch and len(trace.steps) > self.steps:
            raise _catching()
        self.callee, self.steps, trace.allows_reading = None, len(trace.steps), False
        if event == "opcode" and instruction:
            self.last = instruction
            for action, argument in instruction.actions:
                getattr(self, action)(argument)
        else:
            self.flush()
        if event == "return":
            del self.monitor.frames[self.frame], self.frame  # or a cycle would keep its locals alive
        return self.on_event

    def calls(self, frame: FrameType) -> None:
        """The running instruction has led straight to some Python code."""
        code = frame.f_code
        if _TENSOR_PROPERTIES.get(id(code)) == self.pending_name:
            self.pending_name = ""  # so it is no other object's attribute
        self._search_pending()
        convert = _READINGS.get(id(code))
        if (
            convert
            and (self.callee is convert or self.callee is _ITEM)
            and not self.frame.f_code.co_flags & inspect.CO_GENERATOR
        ):
            self.stack[-1] = Reading(frame.f_locals["self"].detach().clone(), convert)
            self.monitor.trace.allows_reading = True

    def _search_pending(self) -> None:
        if name := self.pending_name:
            self.pending_name = ""
            self.builder.attribute(UNKNOWN, name)

    # The stack

    def push(self, value: Any) -> None:
        """MISSING means that the instruction will fail."""
        self.stack.append(UNKNOWN if value is MISSING else value)

    def pop(self, count: int) -> list[Any]:
        """The top entries, the lowest first."""
        self.stack[:0] = [UNKNOWN] * (count - len(self.stack))
        return [self.stack.pop() for _ in range(count)][::-1]

    def use(self, count: int) -> list[Any]:
        """`pop`, for an instruction that looks at the values."""
        entries = self.pop(count)
        if any(map(_holds_reading, entries)):
            raise _reading_used()
        return entries

    def escape(self, entries: list[Any]) -> None:
        """Give up following some values."""
        for x in entries:
            self.builder.escape(x.__self__ if type(x) is MethodType else x)

    def flush(self, _: Any = None) -> None:
        self.escape(self.use(len(self.stack)))

    def expression(self, operands: int) -> None:
        self.escape(self.use(operands))
        self.push(UNKNOWN)

    def consume(self, _: Any) -> None:
        self.escape(self.use(1))

    def discard(self, _: Any) -> None:
        self.pop(1)

    def compare_identity(self, _: Any) -> None:
        operands = self.use(2)
        if any(id(x) in self.monitor.containers for x in operands) and not any(map(is_value, operands)):
            raise Unguardable("`is` on a list or a dict among the arguments", "compare outside the function")
        self.push(UNKNOWN)

    def swap(self, depth: int) -> None:
        first, *between, last = self.pop(depth)
        self.stack += [last, *between, first]

    def copy(self, depth: int) -> None:
        entries = self.pop(depth)
        self.stack += [*entries, entries[0]]

    def constant(self, value: Any) -> None:
        self.push(value)

    def null(self, _: Any) -> None:
        self.push(_NULL)

    def build(self, layout: tuple[int, slice]) -> None:
        entries = self.pop(layout[0])
        values = entries[layout[1]]
        if sum(map(_holds_reading, entries)) > sum(map(_holds_reading, values)):
            raise _reading_used()
        self.escape(entries)
        self.push(Built(values) if any(map(_holds_reading, values)) else UNKNOWN)

    def refuse(self, name: str) -> None:
        raise Unguardable(f"the instruction {name}", "move this statement out of the function")

    # Variables

    def load_local(self, name: str) -> None:
        code = self.frame.f_code
        if name in code.co_cellvars or name in code.co_freevars:  # the cell itself, for a closure
            self.push(UNKNOWN)
        else:
            self.push(self.readings.get(name) or self.frame.f_locals.get(name, UNKNOWN))

    def store_local(self, name: str) -> None:
        (value,) = self.pop(1)
        self.readings[name] = value if _holds_reading(value) else None
        if type(value) is MethodType:  # the frame's own is another object, which nothing would know
            self.escape([value])

    def load_free(self, name: str) -> None:
        value = self.frame.f_locals.get(name, MISSING)
        if name in self.frame.f_code.co_freevars:
            self.builder.free_variable(name, value)
        self.push(value)

    def write_free(self, name: str) -> None:
        self.load_free(name)
        self.pop(1)
        self.flush()

    def load_global(self, name: str) -> None:
        self.push(self.builder.variable(self.frame, name))

    def write_global(self, name: str) -> None:
        self.builder.variable(self.frame, name)
        self.flush()

    def import_module(self, name: str) -> None:
        level, names = self.use(2)
        if level != 0:
            raise Unguardable("a relative import", "import it outside the function")
        module = self.builder.module(name)
        self.push(module if names else self.builder.module(name.partition(".")[0]))

    def import_from(self, name: str) -> None:
        self.copy(1)
        self.load_attribute(name)

    # Attributes and items

    def load_attribute(self, name: str) -> None:
        (x,) = self.use(1)
        if x is UNKNOWN and name in _TENSOR_PROPERTIES.values() and name not in known.HIDDEN:
            self.pending_name = name
            self.push(UNKNOWN)
        else:
            self.push(self.builder.attribute(x, name))

    def load_method(self, name: str) -> None:
        (x,) = self.use(1)
        found = self.builder.attribute(x, name, called=True)
        self.push(_ITEM if x is UNKNOWN and name == "item" else found)

    def write_attribute(self, name: str) -> None:
        (x,) = self.use(1)
        self.builder.attribute(x, name)
        if x is UNKNOWN:
            self.builder.attribute_of_tensors(name)

    def subscript(self, _: Any) -> None:
        x, key = self.use(2)
        if (found := self.builder.item(x, key)) is MISSING:  # a defaultdict will add it
            self.escape([x])
        self.push(found)

    def write_item(self, _: Any) -> None:
        self.builder.item(*self.use(2))

    def contains(self, _: Any) -> None:
        key, x = self.use(2)
        if type(x) is dict:
            self.builder.item(x, key)
        else:
            self.escape([key, x])
        self.push(UNKNOWN)

    # Calls

    def call(self, count: int, is_plain: bool = True) -> None:
        entries = self.use(count + 2)
        head, arguments = [x for x in entries[:2] if x is not _NULL], entries[2:]
        callee = head[0] if len(head) == 1 else UNKNOWN
        if is_plain and arguments and (result := self._built_in_call(callee, *arguments)) is not NotImplemented:
            self.push(result)
            return
        self.callee = callee.__func__ if type(callee) is MethodType else callee
        if issubclass(type(callee), Module):
            self.callee = type(callee).__call__
        if type(self.callee) is FunctionType and not known.is_trusted(self.callee.__code__) and is_plain:
            arguments = []  # they are followed in its frame
        elif issubclass(type(callee), Module):
            arguments = [x for x in arguments if type(x) is not SimpleNamespace]  # which only a `forward` can use
        self.escape([*head, *arguments])
        self.push(UNKNOWN)

    def call_with_keywords(self, count: int) -> None:
        self.call(count, is_plain=False)

    def _built_in_call(self, callee: Any, x: Any, *others: Any) -> Any:
        """The result of a call that reads one part of an object, or NotImplemented for any other."""
        builder = self.builder
        if callee is type and x is not UNKNOWN and not others and type(x) not in (MethodType, object):
            return type(x)
        if callee is len:
            builder.length(x)
            return UNKNOWN
        if type(callee) is MethodType and callee.__func__ is dict.get:
            self.escape([*others])
            return builder.item(callee.__self__, x)
        must_exist = callee is getattr and len(others) == 1  # that an unknown object lacks a name cannot be guarded
        if (x is UNKNOWN and not must_exist) or not any(callee is function for function in known.REFLECTIVE):
            return NotImplemented
        name, *rest = others or ["__dict__"]
        self.escape(rest)
        if not is_value(name):
            builder.all_attributes(x)
            return UNKNOWN
        found = builder.attribute(x, name)
        return found if callee is getattr or callee is vars else UNKNOWN

    def suspend(self, _: Any) -> None:
        if self.last and self.last.may_catch:  # as in a context manager
            raise _catching()
        self.flush()

    def leave(self, _: Any) -> None:
        (result,) = self.pop(1)
        if not _holds_reading(result):
            self.escape([result])
            return
        chain = [self.frame, *self.monitor.unwatched_callers(self.frame)]
        caller = self.monitor.frames.get(chain[-1].f_back)  # type: ignore[arg-type]
        if not all(_module(x).startswith(_WRAPPING) and x.f_code.co_name in _WRAPPERS for x in chain[1:]):
            raise _reading_used()
        if not caller:
            self.monitor.returned = result
        elif type(caller.callee) is FunctionType and caller.callee.__code__ is chain[-1].f_code:  # so no C is between
            caller.stack[-1] = result
        else:
            raise _reading_used()


def _reading_used() -> Unguardable:
    return Unguardable("using the number from item() or float()", "return it straight away, or return the tensor")


def _catching() -> Unguardable:
    return Unguardable("catching the error of an op", "catch it outside the compiled function")
