// Pairs of threads hand a token to and fro: `switches PAIRS HANDOVERS STEPS`, with STEPS of work between handovers.
// It prints the kernel's own count of its switches.
#include "team.h"

#include <semaphore.h>
#include <sys/resource.h>

static sem_t turns[64];
static long handovers, steps;

OWN_FRAME void await_turn(sem_t *turn) { sem_wait(turn); }

OWN_FRAME void *player(void *index) {
    for (long round = 0; round < handovers / 2; round++) {
        await_turn(turns + (long)index);
        for (unsigned long step = 0, value = 1; step < (unsigned long)steps; step++) __asm__ volatile("" : : "r"(value = value * 3 + step));
        sem_post(turns + ((long)index ^ 1));
    }
    return NULL;
}

// Both threads of a pair stay on one CPU, so that every CPU is busy and every handover is a switch.
OWN_FRAME void *pinned_player(void *index) {
    cpu_set_t allowed, own;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&own);
    for (int cpu = 0, rank = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && rank++ == (long)index / 2 % CPU_COUNT(&allowed)) CPU_SET(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    return player(index);
}

int main(int count, char **words) {
    if (count != 4) return 2;
    handovers = atol(words[2]), steps = atol(words[3]);
    for (int index = 0; index < 64; index++) sem_init(turns + index, 0, index % 2);
    run_team(2 * atol(words[1]), pinned_player);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    dprintf(1, "slept %ld\nswitched %ld\n", usage.ru_nvcsw, usage.ru_nvcsw + usage.ru_nivcsw);
    return 0;
}
