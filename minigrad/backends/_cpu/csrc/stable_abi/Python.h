// Stands in for Python's headers where the build has none: on a system that packages them apart, or for a wheel of
// another system. It declares what module.c and NumPy's headers use of the Stable ABI, which is the same in every
// Python from 3.11 on that has a GIL: https://docs.python.org/3/c-api/stable.html
#pragma once
#include <assert.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// NumPy's configuration is that of the system that builds.
#include <numpy/numpyconfig.h>
#undef NPY_HAVE_ENDIAN_H
#undef NPY_HAVE_SYS_ENDIAN_H
#undef NPY_SIZEOF_LONG
#define NPY_SIZEOF_LONG __SIZEOF_LONG__
// Its inline functions that we do not use may call more than is declared here.
#pragma GCC diagnostic ignored "-Wimplicit-function-declaration"
#pragma GCC diagnostic ignored "-Wint-conversion"

#ifdef _WIN32
#define IMPORTED __declspec(dllimport) extern
#define PyMODINIT_FUNC __declspec(dllexport) PyObject *
#else
#define IMPORTED __attribute__((visibility("default"))) extern
#define PyMODINIT_FUNC __attribute__((visibility("default"))) PyObject *
#endif

#define PY_VERSION_HEX Py_LIMITED_API
#define PY_LONG_LONG long long
#define Py_USING_UNICODE
typedef ptrdiff_t Py_ssize_t, Py_hash_t;
typedef intptr_t Py_intptr_t;
typedef uintptr_t Py_uintptr_t;
typedef struct PyTypeObject PyTypeObject;
typedef struct PyThreadState PyThreadState;
typedef struct { int slot; void *pfunc; } PyType_Slot;

typedef struct { Py_ssize_t ob_refcnt; PyTypeObject *ob_type; } PyObject;
#define PyObject_HEAD PyObject ob_base;

typedef PyObject *(*PyCFunction)(PyObject *, PyObject *);
typedef struct { const char *ml_name; PyCFunction ml_meth; int ml_flags; const char *ml_doc; } PyMethodDef;
enum { METH_VARARGS = 0x1, METH_NOARGS = 0x4, METH_O = 0x8, METH_FASTCALL = 0x80 };

typedef struct { int slot; void *value; } PyModuleDef_Slot;
typedef struct {
    struct { PyObject_HEAD void *m_init; Py_ssize_t m_index; PyObject *m_copy; } m_base;
    const char *m_name, *m_doc;
    Py_ssize_t m_size;
    PyMethodDef *m_methods;
    PyModuleDef_Slot *m_slots;
    void *m_traverse, *m_clear, *m_free;
} PyModuleDef;
#define PyModuleDef_HEAD_INIT {{1}}

#define Py_None (&_Py_NoneStruct)
#define Py_TYPE(x) (((PyObject *)(x))->ob_type)
#define Py_INCREF(x) Py_IncRef((PyObject *)(x))
#define Py_DECREF(x) Py_DecRef((PyObject *)(x))
#define Py_XDECREF Py_DECREF
#define PyObject_TypeCheck(x, type) (Py_TYPE(x) == (type) || PyType_IsSubtype(Py_TYPE(x), type))
#define PyCFunction_NewEx(method, self, module) PyCMethod_New(method, self, module, NULL)
#define PyCapsule_CheckExact(x) (Py_TYPE(x) == &PyCapsule_Type)

// One name to a line: the build makes Windows' import library from these.
IMPORTED PyObject _Py_NoneStruct;
IMPORTED PyTypeObject PyCapsule_Type;
IMPORTED PyTypeObject PyFloat_Type;
IMPORTED PyTypeObject PyLong_Type;
IMPORTED PyObject *PyExc_ImportError;
IMPORTED PyObject *PyExc_IndexError;
IMPORTED PyObject *PyExc_MemoryError;
IMPORTED PyObject *PyExc_ModuleNotFoundError;
IMPORTED PyObject *PyExc_RuntimeError;
IMPORTED int PyArg_ParseTuple(PyObject *, const char *, ...);
IMPORTED PyObject *PyBool_FromLong(long);
IMPORTED PyObject *PyCMethod_New(PyMethodDef *, PyObject *, PyObject *, PyTypeObject *);
IMPORTED void *PyCapsule_GetPointer(PyObject *, const char *);
IMPORTED PyObject *PyCapsule_New(void *, const char *, void (*)(PyObject *));
IMPORTED int PyDict_SetItemString(PyObject *, const char *, PyObject *);
IMPORTED void PyErr_Clear(void);
IMPORTED int PyErr_ExceptionMatches(PyObject *);
IMPORTED PyObject *PyErr_Format(PyObject *, const char *, ...);
IMPORTED PyObject *PyErr_NoMemory(void);
IMPORTED PyObject *PyErr_Occurred(void);
IMPORTED void PyErr_Print(void);
IMPORTED void PyErr_SetString(PyObject *, const char *);
IMPORTED void PyEval_RestoreThread(PyThreadState *);
IMPORTED PyThreadState *PyEval_SaveThread(void);
IMPORTED double PyFloat_AsDouble(PyObject *);
IMPORTED PyObject *PyImport_ImportModule(const char *);
IMPORTED PyObject *PyList_GetItem(PyObject *, Py_ssize_t);
IMPORTED Py_ssize_t PyList_Size(PyObject *);
IMPORTED long long PyLong_AsLongLong(PyObject *);
IMPORTED long long PyLong_AsLongLongAndOverflow(PyObject *, int *);
IMPORTED unsigned long long PyLong_AsUnsignedLongLongMask(PyObject *);
IMPORTED void *PyLong_AsVoidPtr(PyObject *);
IMPORTED PyObject *PyLong_FromLong(long);
IMPORTED PyObject *PyLong_FromVoidPtr(void *);
IMPORTED PyObject *PyModuleDef_Init(PyModuleDef *);
IMPORTED PyObject *PyObject_CallMethodObjArgs(PyObject *, PyObject *, ...);
IMPORTED PyObject *PyObject_CallNoArgs(PyObject *);
IMPORTED PyObject *PyObject_GetAttrString(PyObject *, const char *);
IMPORTED int PyType_IsSubtype(PyTypeObject *, PyTypeObject *);
IMPORTED PyObject *PyUnicode_InternFromString(const char *);
IMPORTED PyObject *Py_BuildValue(const char *, ...);
IMPORTED void Py_DecRef(PyObject *);
IMPORTED void Py_IncRef(PyObject *);
