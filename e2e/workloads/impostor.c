// It exports what CPython does, and has nonsense behind it. `-DVERSION` says which version it claims to be.
#include "spin.h"

const unsigned long Py_Version = VERSION;
void *_PyRuntime[512];

OWN_FRAME void _PyEval_EvalFrameDefault(void) { SPEND(300); }

int main(void) {
    for (int word = 0; word < 512; word++) _PyRuntime[word] = word % 3 ? (void *)&_PyRuntime[word * 7 % 400] : (void *)-1;
    _PyEval_EvalFrameDefault();
    return 0;
}
