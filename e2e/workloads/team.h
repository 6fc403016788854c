// Threads on two CPUs that time their own waits, and report them as `waited FUNCTION NANOSECONDS`.
#pragma once
#include "spin.h"

#include <sched.h>

static inline long long wall_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// So that the right answers are the same on any machine.
static inline void keep_to_two_cpus(void) {
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > 2; cpu--) CPU_CLR(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static inline void run_team(long size, void *(*work)(void *)) {
    pthread_t threads[64];
    for (long index = 0; index < size; index++) pthread_create(threads + index, NULL, work, (void *)index);
    for (long index = 0; index < size; index++) pthread_join(threads[index], NULL);
}

#define TIMED(sum, call) do { long long began = wall_ns(); call; sum += wall_ns() - began; } while (0)
