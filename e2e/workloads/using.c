// Uses a known amount of each resource, half of it in a child, and prints its own account of the CPU time.
#include "spin.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { MEGABYTE = 1000000 };

static void half(void) {
    static char block[MEGABYTE];
    int zeros = open("/dev/zero", O_RDONLY), sink = open("/dev/null", O_WRONLY);
    for (int round = 0; round < 100; round++) {
        if (read(zeros, block, MEGABYTE) < 0 || write(sink, block, MEGABYTE / 2) < 0) exit(1);
        BURN(2);
    }
}

int main(void) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    if (fork() == 0) half(), _exit(0);
    wait(NULL);
    volatile char *held = malloc(200 * MEGABYTE);
    for (long at = 0; at < 200 * MEGABYTE; at += 4096) held[at] = 1;
    half();
    usleep(300000);
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    struct timeval sum = {children.ru_utime.tv_sec + children.ru_stime.tv_sec, children.ru_utime.tv_usec + children.ru_stime.tv_usec};
    dprintf(1, "%lld\n", thread_ns() + sum.tv_sec * 1000000000LL + sum.tv_usec * 1000LL);
    return 0;
}
