// Burns a known amount of the calling thread's CPU time, and reports it as `spent FUNCTION NANOSECONDS`.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define OWN_FRAME __attribute__((noinline))
#else
#define OWN_FRAME __attribute__((noipa))
#endif
#define INLINED static inline __attribute__((always_inline))

static inline long long thread_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// A macro, so that the samples fall on the line that uses it.
#define BURN(milliseconds)                                               \
    for (long long end = thread_ns() + (long long)((milliseconds) * 1e6); thread_ns() < end;) \
        for (unsigned long step = 0, value = 1; step < 150000; step++)   \
            __asm__ volatile("" : : "r"(value = value * 3 + step))

#define SPEND_AS(name, milliseconds)                                  \
    do {                                                              \
        long long began = thread_ns();                                \
        BURN(milliseconds);                                           \
        dprintf(1, "spent %s %lld\n", name, thread_ns() - began);     \
    } while (0)

#define SPEND(milliseconds) SPEND_AS(__func__, milliseconds)

// Lets a profiler that is no ancestor attach under Yama, and tells the test that the program is up.
static inline void announce(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    dprintf(1, "ready %d\n", getpid());
}

// The test steers a workload by making files in its folder.
static inline int exists(const char *path) { return access(path, F_OK) == 0; }
