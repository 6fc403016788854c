// One fault of parallel programs for each mode, and one mode without any.
#include "team.h"

#include <semaphore.h>
#include <stdatomic.h>

static atomic_llong waited;
static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER, queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_items = PTHREAD_COND_INITIALIZER, never = PTHREAD_COND_INITIALIZER;
static int items, is_done;
static atomic_int flag;
static sem_t baton;

OWN_FRAME void work(double milliseconds) { BURN(milliseconds); }

OWN_FRAME void *spare_worker(void *unused) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    for (pthread_mutex_lock(&own);;) pthread_cond_wait(&never, &own);
    return unused;
}

OWN_FRAME void take_ledger(void) {
    TIMED(waited, pthread_mutex_lock(&ledger_lock)); // The contended line.
}
OWN_FRAME void post_entry(void) { BURN(5); }
OWN_FRAME void *convoy(void *unused) {
    for (int round = 0; round < 50; round++) {
        take_ledger();
        post_entry();
        pthread_mutex_unlock(&ledger_lock);
        work(0.5);
    }
    return unused;
}

OWN_FRAME void make_item(void) { BURN(5); }
OWN_FRAME int take_item(void) {
    pthread_mutex_lock(&queue_lock);
    while (!items && !is_done) TIMED(waited, pthread_cond_wait(&has_items, &queue_lock));
    int is_there = items && items--;
    pthread_mutex_unlock(&queue_lock);
    return is_there;
}
OWN_FRAME void *pipeline(void *index) {
    for (int item = 0; !index && item < 150; item++) {
        make_item();
        pthread_mutex_lock(&queue_lock);
        items++, is_done = item == 149;
        pthread_mutex_unlock(&queue_lock);
        pthread_cond_signal(&has_items);
    }
    while (index && take_item()) work(1.5);
    return NULL;
}

// Neither its name nor a `pause` gives it away.
OWN_FRAME void enter(void) {
    long long began = thread_ns();
    while (atomic_exchange(&flag, 1))
        while (flag) {}
    waited += thread_ns() - began;
}
OWN_FRAME void *spinners(void *unused) {
    for (int round = 0; round < 100; round++) {
        enter();
        post_entry();
        flag = 0;
        work(0.3);
    }
    return unused;
}

OWN_FRAME void *crowd(void *unused) { return work(150), unused; }
OWN_FRAME void *even(void *unused) { return work(800), unused; }
OWN_FRAME void *uneven(void *index) { return work(index ? 250 : 800), NULL; }
OWN_FRAME void load_input(void) { BURN(500); }

OWN_FRAME void first_leg(void) { SPEND(300); }
OWN_FRAME void second_leg(void) { SPEND(200); }
OWN_FRAME void side_job(void) { BURN(350); }
OWN_FRAME void *relay(void *index) {
    if ((long)index == 0) first_leg(), sem_post(&baton);
    if ((long)index == 1) sem_wait(&baton), second_leg();
    if ((long)index == 2) side_job();
    return NULL;
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "", *waiter = NULL;
    keep_to_two_cpus();
    sem_init(&baton, 0, 0);
    for (int spare = 0; spare < 4; spare++) pthread_create(&(pthread_t){0}, NULL, spare_worker, NULL);
    if (!strcmp(mode, "convoy")) run_team(3, convoy), waiter = "take_ledger";
    if (!strcmp(mode, "pipeline")) run_team(2, pipeline), waiter = "take_item";
    if (!strcmp(mode, "spinners")) run_team(2, spinners), waiter = "enter";
    if (!strcmp(mode, "crowd")) run_team(12, crowd);
    if (!strcmp(mode, "even")) run_team(2, even);
    if (!strcmp(mode, "uneven")) run_team(2, uneven);
    if (!strcmp(mode, "serial")) load_input(), run_team(2, crowd);
    if (!strcmp(mode, "relay")) run_team(3, relay);
    if (waiter) dprintf(1, "waited %s %lld\n", waiter, (long long)waited);
    return 0;
}
