// As much of PyTorch as a census needs, for the releases of Python that have no real one here.
#include <Python.h>

#include <new>

namespace c10 {
void *alloc_cpu(unsigned long bytes) {
    void *block = malloc(bytes);
    return block ? block : throw std::bad_alloc();
}
void free_cpu(void *block) { free(block); }

struct StorageImpl {
    explicit StorageImpl(long bytes) : data(alloc_cpu(bytes)) {}
    virtual ~StorageImpl() { free_cpu(data); }
    long count = 1;
    void *data, *deleter = nullptr, *context = data;
};

struct TensorImpl {
    explicit TensorImpl(long bytes) : storage(new StorageImpl(bytes)) {}
    virtual ~TensorImpl() { delete storage; }
    long count = 1;
    StorageImpl *storage;
    void *autograd = nullptr;
};
} // namespace c10

namespace torch {
bool get_cpp_stacktraces_enabled() { return false; }
} // namespace torch

struct Tensor {
    PyObject_HEAD c10::TensorImpl *native;
};

static PyTypeObject type = {PyVarObject_HEAD_INIT(nullptr, 0) "torch._C.TensorBase", sizeof(Tensor)};

static PyObject *empty(PyObject *, PyObject *arguments, PyObject *) try {
    auto native = new c10::TensorImpl(PyLong_AsLong(PyTuple_GetItem(arguments, 0)));
    PyObject *tensor = PyType_GenericAlloc(&type, 0);
    reinterpret_cast<Tensor *>(tensor)->native = native;
    return tensor;
} catch (std::bad_alloc &) {
    torch::get_cpp_stacktraces_enabled();
    return PyErr_Format(PyExc_RuntimeError, "out of memory");
}

PyMODINIT_FUNC PyInit_torch() {
    static PyMethodDef functions[] = {{"empty", (PyCFunction)empty, METH_VARARGS | METH_KEYWORDS}, {}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torch", nullptr, -1, functions};
    type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC;
    type.tp_traverse = [](PyObject *, visitproc, void *) { return 0; };
    type.tp_dealloc = [](PyObject *tensor) {
        PyObject_GC_UnTrack(tensor);
        delete reinterpret_cast<Tensor *>(tensor)->native;
        PyObject_GC_Del(tensor);
    };
    PyType_Ready(&type);
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "uint8", 0);
    return module;
}
