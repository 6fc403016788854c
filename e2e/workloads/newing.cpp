// Allocates with each kind of `new`, leaks 20 MB, and catches a `new` that fails. The leak is that of
// plugin.so, if that is there.
#include "spin.h"

#include <dlfcn.h>

#include <new>

struct alignas(256) Wide { char bytes[4096]; };
static void *volatile last;

OWN_FRAME void brief() {
    for (int round = 0; round < 5000; round++) {
        delete[] static_cast<char *>(last = new char[4096]);
        delete[] static_cast<char *>(last = new (std::nothrow) char[4096]);
        delete static_cast<Wide *>(last = new Wide);
    }
}

extern "C" OWN_FRAME void leaking() {
    for (int round = 0; round < 200; round++) last = new char[100000];
}

int main(int count, char **) {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    brief(), (plugin ? reinterpret_cast<void (*)()>(dlsym(plugin, "leaking")) : leaking)();
    try {
        volatile size_t too_much = size_t(1) << 60;
        if (count > 1) last = new char[too_much];
    } catch (const std::bad_alloc &) {
        puts("caught");
    }
}
