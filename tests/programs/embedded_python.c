// A program that has CPython linked into it, and has it make a large string.
#include <Python.h>

int main(void) {
    Py_Initialize();
    PyObject *kept = PyBytes_FromStringAndSize(NULL, 64 << 20); /* asks */
    return kept == NULL;
}
