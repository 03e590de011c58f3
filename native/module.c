/* shmtune._native: the ring and the parameter store's push, on any writable buffer; memfds; and a
 * count of changes to dicts.
 *
 * No ring function releases the GIL, so the threads of one process count as one writer or reader.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <time.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "ring.h"
#include "store.h"

/* The pointer is good only until Python code runs, which may unmap it. */
static bool as_ring(PyObject *memory, struct ring **ring)
{
    Py_buffer view;
    if (PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE) < 0)
        return false;
    bool fits = (size_t)view.len >= sizeof(struct ring)
                && (uintptr_t)view.buf % alignof(struct ring) == 0;
    *ring = view.buf;
    PyBuffer_Release(&view);
    if (!fits)
        PyErr_Format(PyExc_ValueError, "A ring needs %zu bytes, aligned to %zu.",
                     sizeof(struct ring), alignof(struct ring));
    return fits;
}

/* Not Py_RETURN_NONE: in 3.12's headers it takes no reference, which crashes 3.11 in time. */
static PyObject *none(void)
{
    return Py_BuildValue("");
}

/* The clock of time.monotonic, with which the caller compares these stamps. */
#ifdef __APPLE__
#define PYTHONS_CLOCK CLOCK_UPTIME_RAW
#else
#define PYTHONS_CLOCK CLOCK_MONOTONIC
#endif

static double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(PYTHONS_CLOCK, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static PyObject *push(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *memory;
    struct ring *ring;
    long long job, activity, done, total;
    /* Converting an integer can run Python code, so the ring is taken last. */
    if (!PyArg_ParseTuple(args, "OLLLL", &memory, &job, &activity, &done, &total)
        || !as_ring(memory, &ring))
        return NULL;
    struct beat beat = {job, activity, done, total, monotonic_seconds()};
    return PyBool_FromLong(ring_push(ring, &beat));
}

static PyObject *pop(PyObject *Py_UNUSED(module), PyObject *memory)
{
    struct ring *ring;
    struct beat beat;
    if (!as_ring(memory, &ring))
        return NULL;
    if (!ring_pop(ring, &beat))
        return none();
    return Py_BuildValue("LLLLd", (long long)beat.job, (long long)beat.activity,
                         (long long)beat.done, (long long)beat.total, beat.time);
}

static PyObject *dropped(PyObject *Py_UNUSED(module), PyObject *memory)
{
    struct ring *ring;
    return as_ring(memory, &ring) ? PyLong_FromUnsignedLongLong(ring_dropped(ring)) : NULL;
}

static PyObject *cancel(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *memory;
    struct ring *ring;
    int flag;
    if (!PyArg_ParseTuple(args, "Op", &memory, &flag) || !as_ring(memory, &ring))
        return NULL;
    ring_cancel(ring, flag);
    return none();
}

static PyObject *cancelled(PyObject *Py_UNUSED(module), PyObject *memory)
{
    struct ring *ring;
    return as_ring(memory, &ring) ? PyBool_FromLong(ring_cancelled(ring)) : NULL;
}

/* By NumPy's kind and item size. NULL for a dtype that a store cannot have. */
static store_push *push_for(int kind, Py_ssize_t width)
{
    if (kind == 'f')
        return width == 4 ? store_push_float32 : width == 8 ? store_push_float64 : NULL;
    if (kind == 'i')
        return width == 4 ? store_push_int32 : width == 8 ? store_push_int64 : NULL;
    return NULL;
}

static bool aligned(const Py_buffer *view, size_t width)
{
    return (uintptr_t)view->buf % width == 0;
}

static PyObject *add(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer values, keys, deltas;
    int kind;
    if (!PyArg_ParseTuple(args, "w*Cy*y*", &values, &kind, &keys, &deltas))
        return NULL;
    size_t width = values.itemsize, count = keys.len / sizeof(int64_t);
    store_push *push_all = push_for(kind, values.itemsize);
    bool fits = push_all != NULL && (size_t)deltas.len == count * width && aligned(&values, width)
                && aligned(&deltas, width) && aligned(&keys, sizeof(int64_t));
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        push_all(values.buf, values.len / width, keys.buf, deltas.buf, count);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&values);
    PyBuffer_Release(&keys);
    PyBuffer_Release(&deltas);
    if (!fits)
        PyErr_SetString(PyExc_ValueError, "A push needs aligned arrays, and one delta per key.");
    return fits ? none() : NULL;
}

#ifdef __linux__
/* The bare system call, as conda's Python lacks os.memfd_create and glibc had none before 2.27. */
static PyObject *memfd(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    const unsigned close_on_exec = 1; /* MFD_CLOEXEC, which those headers lack too */
    long fd = syscall(SYS_memfd_create, "shmtune", close_on_exec);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}
#endif

static unsigned long long n_dict_changes; /* guarded by the GIL */

/* For PyDict_AddWatcher. Python code could not serve, as an exception may be pending. */
static int count_dict_change(int Py_UNUSED(event), PyObject *Py_UNUSED(dict),
                             PyObject *Py_UNUSED(key), PyObject *Py_UNUSED(value))
{
    n_dict_changes++;
    return 0;
}

static PyObject *dict_changes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return PyLong_FromUnsignedLongLong(n_dict_changes);
}

static PyMethodDef methods[] = {
#ifdef __linux__
    {"memfd_create", memfd, METH_NOARGS, "Open a new, empty file that lives in memory."},
#endif
    {"dict_changes", dict_changes, METH_NOARGS, "How often DICT_WATCHER has been called."},
    {"ring_push", push, METH_VARARGS, "Stamp and publish a record; False if the ring is full."},
    {"ring_pop", pop, METH_O, "Take the oldest record, or None."},
    {"ring_dropped", dropped, METH_O, "How many pushes found the ring full."},
    {"ring_cancel", cancel, METH_VARARGS, "Set or clear the cancel flag."},
    {"ring_cancelled", cancelled, METH_O, "Read the cancel flag."},
    {"store_push", add, METH_VARARGS, "Add deltas to the values at int64 keys, each atomically."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "shmtune._native",
    .m_doc = "The lock-free progress ring, and atomic adds.",
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL
        && (PyModule_AddIntConstant(module, "RING_BYTES", sizeof(struct ring)) < 0
            || PyModule_AddIntConstant(module, "DICT_WATCHER", (intptr_t)count_dict_change) < 0
            || PyModule_AddIntMacro(module, RING_CAPACITY) < 0))
        Py_CLEAR(module);
    return module;
}
