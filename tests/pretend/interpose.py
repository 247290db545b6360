"""Replaces functions of a Cython module, both for Python and for the Cython modules that `cimport` it.

The latter find a C function in the module's `__pyx_capi__`. A ctypes callback cannot raise, so each
replacement is entered through a few lines of C.
"""

import ctypes
import re

from tests import harness

_PRELUDE = """
typedef struct _object PyObject;
typedef long intptr_t;
typedef unsigned long size_t;
extern "C" {
extern PyObject _Py_NoneStruct;
int Py_IsInitialized();
void Py_IncRef(PyObject*), Py_DecRef(PyObject*);
PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
long long PyLong_AsLongLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
PyObject* replacements[256];
}
// Streams and memory are still given back while Python shuts down, when there is nobody left to tell.
template <class... Arguments>
PyObject* call(int index, const char* format, Arguments... arguments) {
    if (!Py_IsInitialized()) return Py_IncRef(&_Py_NoneStruct), &_Py_NoneStruct;
    return PyObject_CallFunction(replacements[index], format, arguments...);
}
template <class Number>
Number number(PyObject* result, Number failure) {
    if (!result) return failure;
    const Number value = result == &_Py_NoneStruct ? 0 : Number(0.5) ? PyFloat_AsDouble(result)
                                                                     : PyLong_AsLongLong(result);
    return Py_DecRef(result), value;
}
"""
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_keep_for_good = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


def interpose(module, replacements):
    """`replacements` holds Python functions by name. Cython's optional arguments are lost."""
    signatures = {name: _name_of(module.__pyx_capi__[name]) for name in replacements}
    entries = [_entry(index, signature.decode()) for index, signature in enumerate(signatures.values())]
    library = ctypes.PyDLL(harness._compile(_PRELUDE + "\n".join(entries), [*harness.FLAGS, "-nostdlib"]))
    slots = (ctypes.c_void_p * len(entries)).in_dll(library, "replacements")
    for index, (name, function) in enumerate(replacements.items()):
        _keep_for_good((function, signatures[name]))
        slots[index] = id(function)
        address = ctypes.cast(library[f"entry{index}"], ctypes.c_void_p)
        module.__pyx_capi__[name] = _capsule(address, signatures[name], None)
        setattr(module, name, function)


def _entry(index, signature):
    result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    types = [kind for kind in parameters.split(",") if kind != "void" and "__pyx_" not in kind]
    declared = ", ".join(f"{kind.replace('cudaMemcpyKind', 'int')} a{k}" for k, kind in enumerate(types))
    codes = "".join("O" if "*" in kind else "L" for kind in types)
    passed = "".join(f", a{k}" if code == "O" else f", 0LL + a{k}" for k, code in enumerate(codes))
    call = f'call({index}, "({codes})"{passed})'
    if result.endswith("*"):
        return f'extern "C" PyObject* entry{index}({declared}) {{ return {call}; }}'
    failure = 0 if result == "intptr_t" else -1  # what tells Cython to look for an exception
    return f'extern "C" {result} entry{index}({declared}) {{ return number<{result}>({call}, {failure}); }}'
