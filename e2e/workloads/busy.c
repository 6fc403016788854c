// `busy MILLIONS` gives every core that many million steps of work, a few frames deep.
#include "spin.h"

static long millions;

OWN_FRAME void compute(void) {
    for (unsigned long step = 0, value = 1; step < 1000000; step++) __asm__ volatile("" : : "r"(value = value * 3 + step));
}

OWN_FRAME int nest(int levels) {
    volatile char locals[200];
    locals[0] = 0;
    if (levels == 0) compute();
    else nest(levels - 1);
    return locals[0];
}

OWN_FRAME void *work(void *unused) {
    for (long round = 0; round < millions; round++) nest(round % 16);
    return unused;
}

int main(int count, char **arguments) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t threads[cores];
    millions = count > 1 ? atol(arguments[1]) : 1000;
    for (long core = 0; core < cores; core++) pthread_create(threads + core, NULL, work, NULL);
    for (long core = 0; core < cores; core++) pthread_join(threads[core], NULL);
    return 0;
}
