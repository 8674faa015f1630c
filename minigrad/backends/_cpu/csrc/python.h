// The few functions of Python's and NumPy's C interfaces that we call. They are declared here so that nobody needs
// either's headers.
#pragma once
#include "common.h"

long PyLong_AsLong(void *number), PyLong_AsLongAndOverflow(void *number, int *overflow);
uint64_t PyLong_AsUnsignedLongLongMask(void *number);
double PyFloat_AsDouble(void *number);
void *PyBool_FromLong(long truth), *PyLong_FromLong(long value), *PyErr_Occurred(void), *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *state), Py_IncRef(void *object), Py_DecRef(void *object);
void *PyObject_Vectorcall(void *function, void *const *arguments, size_t count, void *keywords);
void *PyContext_Copy(void *context), *PyContext_CopyCurrent(void);
int PyContext_Enter(void *context), PyContext_Exit(void *context);
void *PyCapsule_New(void *pointer, const char *name, void *destructor), *PyCapsule_GetPointer(void *, const char *name);

// Python calls the functions marked BUILTIN as they are, with the GIL held. A null result means an exception.
#define BUILTIN void *

// What Python gets for a kernel's status: whether it did the work. `fail(status, *arguments)` raises the errors.
void *mg_outcome(int status, void *fail, Array **arguments, long count);

// map.c. A formula's loop is compiled on its own, and sees only contiguous floats.
typedef void Formula(long n, void *out, const float *a, const float *b, const float *c, const float *d);
// A new array of the formula's values, at `cost` multiply-adds each. It gives None, for NumPy to do the work, if no
// operand is float32 or has `least` elements, or they do not broadcast, are of other types, or have short rows.
void *mg_evaluate(Formula *loop, char code, long least, long cost, void *fail, Array **operands, long count);
