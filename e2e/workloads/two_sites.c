// Each function has a heavier line and a lighter one of the same kind. `main` only calls, and has a file to itself.
#include "spin.h"

#include <fcntl.h>

static void *volatile last;
static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t is_held;
static volatile double sum = 1;

OWN_FRAME void allocate(void) {
    for (int round = 0; round < 2000; round++) {
        free(last = malloc(200000)); // The churn.
        last = malloc(20000); // The leak.
    }
}

OWN_FRAME void read_both(void) {
    char block[64];
    int zeros = open("/dev/zero", O_RDONLY), noise = open("/dev/urandom", O_RDONLY);
    for (int round = 0; round < 20000; round++) {
        if (read(zeros, block, sizeof block) < 0) exit(1); // The many reads.
        if (round % 20 == 0 && read(noise, block, sizeof block) < 0) exit(1); // The few reads.
    }
}

OWN_FRAME void compute(void) {
    for (long step = 0; step < 60000000; step++) sum = sum * 0.5 + 1; // The long loop.
    for (long step = 0; step < 20000000; step++) sum = sum * 0.25 + 2; // The short loop.
}

static void *hold(void *unused) {
    for (int ms = 200; ms >= 100; ms -= 100) {
        pthread_mutex_lock(&ledger);
        pthread_barrier_wait(&is_held);
        // glibc makes the word 2 once another thread waits, however late that comes.
        while (__atomic_load_n(&ledger.__data.__lock, __ATOMIC_RELAXED) != 2) usleep(1000);
        usleep(1000 * ms);
        pthread_mutex_unlock(&ledger);
        pthread_barrier_wait(&is_held);
    }
    return unused;
}

OWN_FRAME void contend(void) {
    pthread_t holder;
    pthread_barrier_init(&is_held, NULL, 2);
    pthread_create(&holder, NULL, hold, NULL);
    pthread_barrier_wait(&is_held);
    pthread_mutex_lock(&ledger); // The long wait.
    pthread_mutex_unlock(&ledger);
    pthread_barrier_wait(&is_held);
    pthread_barrier_wait(&is_held);
    pthread_mutex_lock(&ledger); // The short wait.
    pthread_mutex_unlock(&ledger);
    pthread_barrier_wait(&is_held);
    pthread_join(holder, NULL);
}

#include "two_sites_main.h"
