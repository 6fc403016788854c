// Writes machine code into anonymous memory, as a JIT compiler does.
#pragma once
#include "spin.h"

#include <sys/mman.h>

// push rbp; mov rbp, rsp; first: dec rdi; jnz first; second: dec rsi; jnz second; pop rbp; ret
static const unsigned char TWO_LOOPS[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x48, 0xff, 0xce, 0x75, 0xfb, 0x5d, 0xc3};
enum { SECOND_LOOP = 9, CODE_SIZE = sizeof TWO_LOOPS };

typedef void Code(long first, long second);

static inline Code *emit(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, TWO_LOOPS, CODE_SIZE);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    return page;
}

// The first loop takes three quarters of the time. With a name, that time is reported under it.
OWN_FRAME void enter_generated(Code *code, const char *name, double milliseconds) {
    long long began = thread_ns();
    while (thread_ns() - began < milliseconds * 1e6) code(3000000, 1000000);
    if (name) dprintf(1, "spent %s %lld\n", name, thread_ns() - began);
}
