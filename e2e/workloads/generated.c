// Runs machine code that it has written into anonymous memory, as a JIT compiler does.
#include "spin.h"

#include <sys/mman.h>

// push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret
static const unsigned char COUNT_DOWN[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

OWN_FRAME void enter_generated(void (*code)(long)) {
    while (thread_ns() < 200000000) code(1000000);
}

int main(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, COUNT_DOWN, sizeof COUNT_DOWN);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    enter_generated(page);
    return 0;
}
