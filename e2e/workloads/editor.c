// A program of its own name that has CPython inside.
#include <Python.h>

__attribute__((noipa)) int run_macro(const char *path) { return PyRun_SimpleFile(fopen(path, "r"), path); }

int main(int count, char **words) {
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.parse_argv = 0;
    PyConfig_SetBytesArgv(&config, count - 1, words + 1);
    Py_InitializeFromConfig(&config);
    return run_macro(words[1]) || Py_FinalizeEx();
}
