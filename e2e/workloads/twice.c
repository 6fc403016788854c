// A preloaded library that halves the speed of a function in a program that we did not write. Without it, that
// function is really twice as fast. $TWICE names it: zlib's `deflate` or `crc32`.
#include "spin.h"
#include <dlfcn.h>

// Works for as long again as the call that began at `began`.
static void repeat(const char *name, long long began) {
    if (strcmp(getenv("TWICE"), name)) return;
    for (long long end = 2 * thread_ns() - began; thread_ns() < end;)
        for (int step = 0; step < 5000; step++) __asm__ volatile("");
}

#define WRAP(type, name, parameters, arguments)           \
    type name parameters {                                \
        type(*real) parameters = dlsym(RTLD_NEXT, #name); \
        long long began = thread_ns();                    \
        type result = real arguments;                     \
        repeat(#name, began);                             \
        return result;                                    \
    }

WRAP(int, deflate, (void *stream, int flush), (stream, flush))
WRAP(unsigned long, crc32, (unsigned long crc, const void *bytes, unsigned length), (crc, bytes, length))
