// Where the runtime meets Python.
#include "python.h"

enum { MOST_ARGUMENTS = 16 };
enum { PYARRAY_NEW = 93, PYDATAMEM_SETHANDLER = 304, NPY_BOOL = 0, NPY_FLOAT = 11 };  // fixed by NumPy 2's ABI

void *mg_ndarray, *mg_float, *mg_int, *mg_list, *mg_none;
static void **numpy_functions, *pooled;  // the second is a context in which NumPy allocates through memory.c

void *mg_outcome(int status, void *fail, Array **arguments, long count) {
    if (status == OK || status == DECLINED) return PyBool_FromLong(status == OK);
    void *all[1 + MOST_ARGUMENTS] = {PyLong_FromLong(status)};
    if (!all[0]) return NULL;
    count = MIN(count, MOST_ARGUMENTS);
    memcpy(all + 1, arguments, count * sizeof(void *));
    void *nothing = PyObject_Vectorcall(fail, all, 1 + count, NULL);
    Py_DecRef(all[0]);
    return nothing;
}

// `sample` is a (2, 3) float32 array of 0 to 5, and `list` is [0.5, 1, None]: they show that objects are laid out as we
// expect. `numpy` is the capsule of NumPy's functions.
static int learn_types(Array *sample, List *list, void *numpy) {
    REQUIRE(list->length == 3);
    Array *half = list->items[0];
    mg_ndarray = sample->type, mg_list = list->type;
    mg_float = half->type, mg_int = list->items[1]->type, mg_none = list->items[2];
    REQUIRE(output(sample, F32, 6) && sample->ndim == 2 && step(sample, 0) == 3 && ((float *)sample->data)[5] == 5);
    REQUIRE(((PythonFloat *)half)->value == 0.5 && (numpy_functions = PyCapsule_GetPointer(numpy, NULL)));
    return OK;
}

// These run before OpenBLAS's own handlers, which were registered earlier.
static void prepare_for_fork_and_exit(void) {
    pthread_atfork(NULL, NULL, forget_workers);
    pthread_atfork(lock_buffers, unlock_buffers, forget_sweeper);
    pthread_atfork(lock_blas, unlock_blas, unlock_blas);
    atexit(leave_blas);
}

BUILTIN start(void *fail, Array **arguments, long count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;  // two threads may load the library at the same time
    pthread_once(&once, prepare_for_fork_and_exit);
    return mg_outcome(learn_types(arguments[0], (List *)arguments[1], arguments[2]), fail, arguments, count);
}

// Has NumPy allocate through memory.c, in the current context alone.
BUILTIN keep_buffers(void *fail, Array **arguments, long count) {
#ifndef __SANITIZE_ADDRESS__  // which must see each array at its own size
    void *(*set_handler)(void *) = numpy_functions[PYDATAMEM_SETHANDLER];
    void *capsule = PyCapsule_New(&allocator, "mem_handler", NULL), *before = capsule ? set_handler(capsule) : NULL;
    Py_DecRef(capsule), Py_DecRef(before);
    if (!before) return NULL;
#endif
    return (pooled = PyContext_CopyCurrent()) ? PyBool_FromLong(1) : NULL;
}

static Array *new_array(char code, int ndim, const long *shape, const long *strides) {
    typedef Array *Maker(void *, int, const long *, int, const long *, void *, int, int, void *);
    Maker *make = numpy_functions[PYARRAY_NEW];
    return make(mg_ndarray, ndim, shape, code == BOOL ? NPY_BOOL : NPY_FLOAT, strides, NULL, 0, 0, NULL);
}

// The same, for a caller that is not in that context.
static Array *new_pooled_array(char code, int ndim, const long *shape, const long *strides) {
    void *context = PyContext_Copy(pooled);
    Array *array = NULL;
    if (context && !PyContext_Enter(context)) array = new_array(code, ndim, shape, strides), PyContext_Exit(context);
    Py_DecRef(context);
    return array;
}

// new(*shape): a float32 array to fill.
BUILTIN new(void *fail, Array **sizes, long count) {
    long shape[MOST_AXES];
    if (count > MOST_AXES) return mg_outcome(__LINE__, fail, sizes, count);
    for (long i = 0; i < count; i++)
        if ((shape[i] = PyLong_AsLong(sizes[i])) < 0 && PyErr_Occurred()) return NULL;
    return new_array(F32, count, shape, NULL);
}
