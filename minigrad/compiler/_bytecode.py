"""Turns the bytecode of any supported Python into the few kinds of action that `_frames` tells apart."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from types import CodeType
from typing import Any, NamedTuple

Action = tuple[str, Any]  # a method of `_frames.Frame`, and its argument


def _names(text: str) -> set[str]:
    return set(text.split())


def _each(action: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), action)


# Instructions whose action takes their argument.
_DIRECT = {
    **_each("constant", "LOAD_CONST LOAD_SMALL_INT"),
    **_each("load_local", "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_FAST_AND_CLEAR"),
    **_each("load_free", "LOAD_DEREF"),
    **_each("store_local", "STORE_FAST"),
    **_each("write_free", "STORE_DEREF DELETE_DEREF"),
    **_each("write_global", "STORE_GLOBAL DELETE_GLOBAL"),
    **_each("import_module", "IMPORT_NAME"),
    **_each("import_from", "IMPORT_FROM"),
    **_each("subscript", "BINARY_SUBSCR"),
    **_each("contains", "CONTAINS_OP"),
    **_each("compare_identity", "IS_OP"),
    **_each("swap", "SWAP"),
    **_each("copy", "COPY"),
    **_each("discard", "POP_TOP POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE"),
    **_each("discard", "POP_JUMP_FORWARD_IF_NOT_NONE"),
    **_each("consume", "POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE"),
    **_each("consume", "DICT_MERGE DICT_UPDATE LIST_APPEND LIST_EXTEND"),
    **_each("leave", "RETURN_VALUE"),
}
_NO_ACTION = _names(
    "NOP RESUME PRECALL KW_NAMES NOT_TAKEN JUMP_FORWARD EXTENDED_ARG MAKE_CELL COPY_FREE_VARS",
)
# These replace their operands by one result.
_EXPRESSIONS = _names(
    "BINARY_OP BINARY_SLICE BUILD_SET BUILD_SLICE BUILD_STRING COMPARE_OP CONVERT_VALUE FORMAT_SIMPLE FORMAT_VALUE "
    "FORMAT_WITH_SPEC LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_CLOSURE LOAD_COMMON_CONSTANT MAKE_FUNCTION "
    "SET_FUNCTION_ATTRIBUTE TO_BOOL UNARY_INVERT UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE CALL_INTRINSIC_1",
)
# These touch only what is on the stack, by special methods.
_ON_THE_STACK = _names(
    "BEFORE_WITH CHECK_EXC_MATCH CLEANUP_THROW DELETE_FAST DELETE_SUBSCR END_FOR END_SEND FOR_ITER GET_ITER GET_LEN "
    "GET_YIELD_FROM_ITER JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP "
    "LOAD_SPECIAL MAP_ADD MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE POP_EXCEPT POP_ITER POP_JUMP_BACKWARD_IF_FALSE "
    "POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_TRUE PUSH_EXC_INFO RAISE_VARARGS "
    "RERAISE RETURN_CONST RETURN_GENERATOR SEND SET_ADD SET_UPDATE STORE_SLICE UNPACK_EX UNPACK_SEQUENCE "
    "WITH_EXCEPT_START",
)
_NULL: Action = ("null", None)  # a call takes two entries before its arguments, of which one may be empty


class Decoded(NamedTuple):
    """What happens at one offset."""

    actions: list[Action]
    may_catch: bool  # an error from it may be caught in its frame


def _actions(x: dis.Instruction) -> list[Action]:
    name, argument, value = x.opname, x.arg or 0, x.argval
    if name in _DIRECT:
        return [(_DIRECT[name], value)]
    if name in _NO_ACTION:
        return []
    if name == "BINARY_OP" and x.argrepr == "[]":
        return [("subscript", None)]
    if name in _EXPRESSIONS:
        return [("expression", 1 - dis.stack_effect(x.opcode, x.arg))]
    if name in _ON_THE_STACK:
        return [("flush", None)]
    match name:
        case "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW":
            return [("load_local", value[0]), ("load_local", value[1])]
        case "STORE_FAST_STORE_FAST":
            return [("store_local", value[0]), ("store_local", value[1])]
        case "STORE_FAST_LOAD_FAST" if value[0] == value[1]:
            return [("copy", 1), ("store_local", value[0])]
        case "STORE_FAST_LOAD_FAST":
            return [("store_local", value[0]), ("load_local", value[1])]
        case "PUSH_NULL":
            return [_NULL]
        case "LOAD_GLOBAL":
            load, null = [("load_global", value)], [_NULL] * (argument & 1)
            return load + null if sys.version_info >= (3, 13) else null + load
        case "LOAD_METHOD" | "LOAD_ATTR":
            is_call = dis.stack_effect(x.opcode, x.arg) > 0
            return [("load_method", value), _NULL] if is_call else [("load_attribute", value)]
        case "LOAD_SUPER_ATTR":
            return [("flush", None), ("load_attribute", value), ("flush", None)]
        case "STORE_ATTR" | "DELETE_ATTR":
            return [("write_attribute", value), ("flush", None)]
        case "STORE_SUBSCR":
            return [("write_item", None), ("flush", None)]
        case "BUILD_TUPLE" | "BUILD_LIST":
            return [("build", (argument, slice(None)))]
        case "BUILD_MAP":
            return [("build", (2 * argument, slice(1, None, 2)))]
        case "BUILD_CONST_KEY_MAP":
            return [("build", (argument + 1, slice(-1)))]
        case "CALL":
            return [("call", argument)]
        case "CALL_KW" | "CALL_FUNCTION_EX":
            return [("call_with_keywords", -1 - dis.stack_effect(x.opcode, x.arg))]
        case "YIELD_VALUE":
            return [("suspend", None)]
    return [("refuse", name)]


@functools.lru_cache(4096)
def instructions(code: CodeType) -> dict[int, Decoded]:
    """By offset. Python reports a long instruction at its prefix, and may then report it again."""
    bytecode = dis.Bytecode(code)
    listed, names = list(bytecode), [x.opname for x in bytecode]
    has_except = (
        "CHECK_EXC_MATCH" in names
        or "CHECK_EG_MATCH" in names
        or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)
    )
    covered = [range(x.start, x.end) for x in bytecode.exception_entries] if has_except else []  # type: ignore[attr-defined]
    table: dict[int, Decoded] = {}
    for x, following in zip(reversed(listed), [None, *reversed(listed)]):
        if x.opname == "EXTENDED_ARG" and following:
            table[x.offset] = table[following.offset]
        else:
            table[x.offset] = Decoded(_actions(x), any(x.offset in span for span in covered))
    return table


def may_return_true(code: CodeType) -> bool:
    """Whether some code returns anything but None and False, as an `__exit__` does to swallow an error."""
    for before, x in itertools.pairwise(dis.get_instructions(code)):
        if x.opname in ("RETURN_VALUE", "RETURN_CONST"):
            source = x if x.opname == "RETURN_CONST" else before
            is_false = "CONST" in source.opname and source.argrepr in ("None", "False")
            if not is_false or (x.is_jump_target and source is before):
                return True
    return False
