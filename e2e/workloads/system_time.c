// `system_time vdso|kernel|faults` spends its time outside its own code.
#include "spin.h"

#include <fcntl.h>
#include <sys/mman.h>

#define FOR_MS(ms) for (long long end = thread_ns() + ms * 1000000LL; thread_ns() < end;)

OWN_FRAME void ask_the_time(void) {
    struct timespec now;
    FOR_MS(300) for (int call = 0; call < 20000; call++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

OWN_FRAME void read_zeros(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    FOR_MS(300) if (read(zeros, buffer, sizeof buffer) < 0) exit(1);
}

INLINED void touch(long pages) {
    for (; pages > 0; pages -= 100) {
        volatile char *memory = mmap(NULL, 100 * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise((void *)memory, 100 * 4096, MADV_NOHUGEPAGE);
        for (int page = 0; page < 100; page++) memory[page * 4096] = 1;
        munmap((void *)memory, 100 * 4096);
    }
}

OWN_FRAME void touch_30000_pages(void) { touch(30000); }

OWN_FRAME void touch_10000_pages(void) { touch(10000); }

int main(int count, char **arguments) {
    if (count < 2) return 2;
    if (!strcmp(arguments[1], "vdso")) ask_the_time();
    if (!strcmp(arguments[1], "kernel")) read_zeros();
    if (!strcmp(arguments[1], "faults")) touch_30000_pages(), touch_10000_pages();
    return 0;
}
