// Where the kernels meet Python: the only file that knows of Python's and NumPy's C interfaces.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarrayobject.h>

#include "runtime.h"
#include "system.h"

enum { MOST_ARGUMENTS = 16, POOLED = 1 << 10 };  // the second in bytes: NumPy has its own cache of smaller buffers

#if defined(__x86_64__)
extern const InstructionSet set_baseline, set_avx2, set_avx512;
static const InstructionSet *const SETS[] = {&set_baseline, &set_avx2, &set_avx512, &set_avx512};
#else
extern const InstructionSet set_baseline;
static const InstructionSet *const SETS[] = {&set_baseline};
#endif

static const InstructionSet *set;
static PyObject *copy_context, *run_name, *make_in_context;  // see `new_pooled`

// Arguments

typedef union { Long integer; uint64_t bits; double real; List list; } Value;

static Long code_of(PyArrayObject *x) {
    if (!PyArray_ISALIGNED(x) || !PyArray_ISNOTSWAPPED(x)) return UNFIT;
    switch (PyArray_TYPE(x)) {
    case NPY_FLOAT: return F32;
    case NPY_DOUBLE: return F64;
    case NPY_HALF: return F16;
    case NPY_BYTE: return I8;
    case NPY_SHORT: return I16;
    case NPY_INT: return I32;
    case NPY_LONG: return sizeof(long) == 8 ? I64 : I32;
    case NPY_LONGLONG: return I64;
    case NPY_UBYTE: return U8;
    case NPY_BOOL: return BOOL;
    default: return PyArray_DESCR(x)->type == 'E' && PyArray_ITEMSIZE(x) == 2 ? BF16 : UNFIT;  // that of ml_dtypes
    }
}

// A Python number is a 0-d array, held in `number` if that is given.
static Array describe(PyObject *object, double *number) {
    if (Py_TYPE(object) == &PyArray_Type) {
        PyArrayObject *x = (PyArrayObject *)object;
        Long flags = (PyArray_IS_C_CONTIGUOUS(x) ? CONTIGUOUS : 0) | (PyArray_ISWRITEABLE(x) ? WRITABLE : 0);
        return (Array){PyArray_DATA(x), PyArray_NDIM(x), PyArray_DIMS(x), PyArray_STRIDES(x), code_of(x), flags};
    }
    int unfit = 0;
    if (number && Py_TYPE(object) == &PyFloat_Type) *number = PyFloat_AsDouble(object);
    else if (number && Py_TYPE(object) == &PyLong_Type) *number = PyLong_AsLongLongAndOverflow(object, &unfit);
    else unfit = 1;
    if (unfit) return (Array){.code = object == Py_None ? NONE : UNFIT};
    return (Array){number, .code = F64, CONTIGUOUS | NUMBER};
}

// Free `items` afterwards.
static void describe_list(PyObject *object, List *list) {
    Long length = PyList_Size(object);
    *list = (List){length, length < 0 ? NULL : malloc(length * (sizeof(Array *) + sizeof(Array)) + 1)};
    if (length >= 0 && !list->items) PyErr_NoMemory();
    for (Long i = 0; list->items && i < length; i++) {
        list->items[i] = (Array *)(list->items + length) + i;
        *list->items[i] = describe(PyList_GetItem(object, i), NULL);
    }
}

// Kernels

// What Python gets for a kernel's status: whether it did the work.
static PyObject *outcome(const char *name, int status) {
    if (status == OK || status == DECLINED) return PyBool_FromLong(status == OK);
    if (status == NO_MEMORY) return PyErr_Format(PyExc_MemoryError, "%s: out of memory for the workspace", name);
    if (status == BAD_INDEX) return PyErr_Format(PyExc_IndexError, "%s: an index is out of range", name);
    return PyErr_Format(PyExc_RuntimeError, "%s: the kernel refused its arguments at its line %d; this is a fault in "
                        "minigrad", name, status);
}

// Runs the kernel as it was compiled for the first array of floats among its arguments.
static int call(const Kernel *kernel, void *const *slots) {
    for (int i = 0; kernel->wide_call && kernel->parameters[i]; i++) {
        const Array *x = kernel->parameters[i] == 'a' ? slots[i] : NULL;
        const List *list = slots[i];
        if (kernel->parameters[i] == 'l' && list->length) x = list->items[0];
        if (x && is_float(x->code) && !(x->flags & NUMBER))
            return (x->code == F64 ? kernel->wide_call : kernel->call)(slots);
    }
    return kernel->call(slots);
}

static PyObject *launch(PyObject *self, PyObject *const *given, Py_ssize_t count) {
    const Kernel *kernel = PyCapsule_GetPointer(self, NULL);
    if (count != (Long)strlen(kernel->parameters) || count > MOST_ARGUMENTS) return outcome(kernel->name, __LINE__);
    Array arrays[MOST_ARGUMENTS];
    Value values[MOST_ARGUMENTS];
    void *slots[MOST_ARGUMENTS];
    int read = 0, failed = 0, status = OK;
    for (; read < count && !failed; read++) {
        char kind = kernel->parameters[read];
        Value *value = slots[read] = values + read;
        if (kind == 'a') arrays[read] = describe(given[read], &value->real), slots[read] = arrays + read;
        else if (kind == 'l') describe_list(given[read], &value->list);
        else if (kind == 'q') value->integer = PyLong_AsLongLong(given[read]);
        else if (kind == 'Q') value->bits = PyLong_AsUnsignedLongLongMask(given[read]);
        else value->real = PyFloat_AsDouble(given[read]);
        failed = kind != 'a' && PyErr_Occurred();
    }
    if (!failed) {
        PyThreadState *state = PyEval_SaveThread();
        status = call(kernel, slots);
        PyEval_RestoreThread(state);
    }
    while (read--)
        if (kernel->parameters[read] == 'l') free(values[read].list.items);
    return failed ? NULL : outcome(kernel->name, status);
}

// The tables of executor/tables.py. A patch gives `cell` the address of byte `offset` of one of the run's arrays.
typedef struct { const Kernel *kernel; void *const *slots; } Call;
typedef struct { char **cell; Long array, offset; } Patch;
typedef struct { Long count; const Call *calls; Long patch_count; const Patch *patches; Long latest; } Stretch;

// replay(address of a Stretch, the run's arrays)
static PyObject *replay(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    Stretch *stretch = PyLong_AsVoidPtr(given[0]);
    for (const Patch *p = stretch->patches; p < stretch->patches + stretch->patch_count; p++) {
        PyObject *array = PyList_GetItem(given[1], p->array);
        if (!array || !PyArray_Check(array)) return outcome("replay", __LINE__);
        *p->cell = PyArray_BYTES((PyArrayObject *)array) + p->offset;
    }
    int status = OK;
    PyThreadState *state = PyEval_SaveThread();
    for (Long i = 0; i < stretch->count && status == OK; i++)
        stretch->latest = i, status = call(stretch->calls[i].kernel, stretch->calls[i].slots);
    PyEval_RestoreThread(state);
    return outcome(stretch->calls[stretch->latest].kernel->name, status == DECLINED ? __LINE__ : status);
}

// Arrays

typedef struct { int type, ndim; Long *shape, *strides; } Layout;

static PyObject *new_array(const Layout *x) {
    return PyArray_New(&PyArray_Type, x->ndim, x->shape, x->type, x->strides, NULL, 0, 0, NULL);
}

static PyObject *make(PyObject *self, PyObject *layout) { return new_array(PyLong_AsVoidPtr(layout)); }

// For a caller outside the context in which NumPy allocates through memory.c.
static PyObject *new_pooled(Layout *x) {
    PyObject *layout = PyLong_FromVoidPtr(x), *context = layout ? PyObject_CallNoArgs(copy_context) : NULL;
    PyObject *array = context ? PyObject_CallMethodObjArgs(context, run_name, make_in_context, layout, NULL) : NULL;
    Py_DecRef(context), Py_DecRef(layout);
    return array;
}

// new(*shape): an array to fill, of the type that it was bound to by `allocator`.
static PyObject *new(PyObject *type, PyObject *const *sizes, Py_ssize_t count) {
    Long shape[MOST_AXES];
    if (count > MOST_AXES) return outcome("new", __LINE__);
    for (Long i = 0; i < count; i++)
        if ((shape[i] = PyLong_AsLongLong(sizes[i])) < 0 && PyErr_Occurred()) return NULL;
    return new_array(&(Layout){PyLong_AsLongLong(type), count, shape});
}

// allocator(NumPy's number of a type)
static PyObject *allocator(PyObject *module, PyObject *type) {
    static PyMethodDef method = {"new", (PyCFunction)new, METH_FASTCALL};
    return PyCFunction_NewEx(&method, type, NULL);
}

// Elementwise formulas

typedef struct { Primitive *loop, *wide_loop; int is_predicate; Long operands, cost; } Formula;

static PyObject *none(void) { return Py_IncRef(Py_None), Py_None; }

// The operand that gives a formula its dtype, or -1. Beside it may be numbers, masks, and beside halves 0-d float32s.
static int leading(const Array *x, Long count) {
    int lead = -1;
    for (int i = 0; i < count; i++)
        if (is_float(x[i].code) && !(x[i].flags & NUMBER) && (lead < 0 || is_half(x[i].code))) lead = i;
    for (int i = 0; i < count && lead >= 0; i++) {
        int is_factor = is_half(x[lead].code) && x[i].code == F32 && !x[i].ndim;
        if (x[i].code != x[lead].code && x[i].code != BOOL && !(x[i].flags & NUMBER) && !is_factor) return -1;
    }
    return lead;
}

static int fits(float number, Long half) {
    uint16_t narrow;
    float wide;
    set->cast(F32, half)(1, &narrow, &number, NULL, NULL, NULL);
    set->cast(half, F32)(1, &wide, &narrow, NULL, NULL, NULL);
    return wide == number;
}

// A new array of a formula's values. Halves are worked on in float32. It gives None, for NumPy to do the work, if no
// operand leads, or they are empty or do not broadcast.
static PyObject *evaluate(PyObject *self, PyObject *const *given, Py_ssize_t count) {
    const Formula *formula = PyCapsule_GetPointer(self, NULL);
    if (count != formula->operands || count > OPERANDS) return outcome("evaluate", __LINE__);
    Array arrays[OPERANDS], *operands[OPERANDS];
    double numbers[OPERANDS];
    float singles[OPERANDS];
    Long shape[MOST_AXES], strides[MOST_AXES];
    for (int i = 0; i < count; i++) *(operands[i] = arrays + i) = describe(given[i], numbers + i);
    int lead = leading(arrays, count), order[MOST_AXES];
    if (lead < 0) return none();
    Long stored = arrays[lead].code, working = stored == F64 ? F64 : F32;
    for (int i = 0; i < count; i++) {
        if (!(arrays[i].flags & NUMBER) || working == F64) continue;
        singles[i] = numbers[i], arrays[i].data = singles + i, arrays[i].code = F32;
        if (formula->is_predicate && is_half(stored) && !fits(singles[i], stored)) return none();  // the op rounds it
    }
    Map m, merged;
    if (!read_operands(&m, operands, count)) return none();
    for (int i = 0; i < count; i++) m.casts[i] = arrays[i].code == working ? NULL : set->cast(arrays[i].code, working);
    if (stored != working && !formula->is_predicate) m.casts[count] = set->cast(working, stored);
    Long bytes = m.items[count] = formula->is_predicate ? 1 : m.items[lead];
    order_axes(&m, 0, count, order);
    for (int i = 0; i < m.axes; i++) {
        shape[m.axes - 1 - order[i]] = m.shape[order[i]];
        strides[m.axes - 1 - order[i]] = m.strides[order[i]][count] = bytes;
        if (__builtin_mul_overflow(bytes, m.shape[order[i]], &bytes)) return none();
    }
    merge_axes(&m, order, &merged);
    int type = formula->is_predicate ? NPY_BOOL : PyArray_TYPE((PyArrayObject *)given[lead]);
    Layout layout = {type, m.axes, shape, strides};
    PyObject *out = bytes < POOLED ? new_array(&layout) : new_pooled(&layout);
    if (!out) return NULL;
    merged.data[count] = PyArray_BYTES((PyArrayObject *)out);
    PyThreadState *state = m.size > MAP_SHARE ? PyEval_SaveThread() : NULL;
    int status = working == F64 ? set->run_map(&merged, formula->wide_loop, 2 * formula->cost)
                                : set->run_map(&merged, formula->loop, formula->cost);
    if (state) PyEval_RestoreThread(state);
    return status ? Py_DecRef(out), outcome("evaluate", status) : out;
}

static PyObject *bound(PyMethodDef *method, const void *pointer, void (*destructor)(PyObject *)) {
    PyObject *capsule = PyCapsule_New((void *)pointer, NULL, destructor);
    PyObject *function = capsule ? PyCFunction_NewEx(method, capsule, NULL) : NULL;
    Py_DecRef(capsule);
    return function;
}

static void free_formula(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

// evaluator(addresses of its float32 and float64 primitives, is_predicate, operands, cost of an element)
static PyObject *evaluator(PyObject *module, PyObject *arguments) {
    static PyMethodDef method = {"evaluate", (PyCFunction)evaluate, METH_FASTCALL};
    Formula read, *formula;
    if (!PyArg_ParseTuple(arguments, "nnpnn", &read.loop, &read.wide_loop, &read.is_predicate, &read.operands,
                          &read.cost))
        return NULL;
    if (!(formula = malloc(sizeof read))) return PyErr_NoMemory();
    *formula = read;
    return bound(&method, formula, free_formula);
}

// Setting up

static void forget_threads(void) { forget_workers(), forget_sweeper(); }

// Says whether it could. It takes the reference to `value`.
static int add(PyObject *dict, const char *name, PyObject *value) {
    int added = value && !PyDict_SetItemString(dict, name, value);
    Py_DecRef(value);
    return added;
}

// start(highest level, context.copy, kernels, primitives), called in that context, has NumPy allocate through memory.c
// there. It fills the dicts with (function, parameters, address) and with addresses, and gives the level in use.
static PyObject *start(PyObject *module, PyObject *arguments) {
    static PyDataMem_Handler handler = {"minigrad", 1, {NULL, lend_any, lend_zeros, exchange, take_back}};
    static PyMethodDef launcher = {"kernel", (PyCFunction)launch, METH_FASTCALL}, maker = {"make", make, METH_O};
    PyObject *kernels, *primitives;
    int level;
    if (!PyArg_ParseTuple(arguments, "iOOO", &level, &copy_context, &kernels, &primitives)) return NULL;
    Py_IncRef(copy_context);
    if (PyArray_ImportNumPyAPI() < 0 || !(run_name = PyUnicode_InternFromString("run"))) return NULL;
    if (!(make_in_context = PyCFunction_NewEx(&maker, NULL, NULL))) return NULL;
    if (!SANITIZED) {
        PyObject *capsule = PyCapsule_New(&handler, "mem_handler", NULL);
        PyObject *before = capsule ? PyDataMem_SetHandler(capsule) : NULL;
        Py_DecRef(capsule), Py_DecRef(before);
        if (!before) return NULL;
    }
    if (!set) after_fork(forget_threads);
    set = SETS[level = choose_level(level)];
    for (const Kernel *k = set->kernels; k->name; k++) {
        PyObject *export = Py_BuildValue("Nsn", bound(&launcher, k, NULL), k->parameters, (Long)k);
        if (!add(kernels, k->name, export)) return NULL;
    }
    for (const NamedPrimitive *const *table = set->primitives; *table; table++)
        for (const NamedPrimitive *p = *table; p->name; p++)
            if (!add(primitives, p->name, PyLong_FromVoidPtr(p->function))) return NULL;
    return PyLong_FromLong(level);
}

static PyObject *set_threads(PyObject *module, PyObject *count) {
    int too_many;
    Long threads = PyLong_AsLongLongAndOverflow(count, &too_many);
    if (PyErr_Occurred()) return NULL;
    return use_threads(too_many ? PTRDIFF_MAX : threads), none();
}

static PyObject *release(PyObject *module, PyObject *unused) { return release_idle(), none(); }
static PyObject *blas_has_woken(PyObject *module, PyObject *unused) { return expect_blas_to_spin(), none(); }

static PyMethodDef methods[] = {
    {"start", start, METH_VARARGS},
    {"evaluator", evaluator, METH_VARARGS},
    {"allocator", allocator, METH_O},
    {"replay", (PyCFunction)replay, METH_FASTCALL},
    {"set_threads", set_threads, METH_O},
    {"release", release, METH_NOARGS},
    {"blas_has_woken", blas_has_woken, METH_NOARGS},
    {NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
