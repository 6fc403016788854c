// Small parallel programs that can really make the change that a what-if predicts.
// Usage: changes SHAPE [CHANGE]. CHANGE is a function, which then does half its work, or `gate`, a lock that is left out.
#include <stdatomic.h>
#include "spin.h"

static const char *change = "";
static __thread unsigned seed = 1;
static int varies;

// A unit takes about a millisecond. Where the work varies, it is between none and twice as much.
static long steps(const char *name, double units) {
    if (varies) units *= 2.0 * rand_r(&seed) / RAND_MAX;
    return units * (strcmp(name, change) ? 1e6 : 5e5);
}

#define WORK(name)                                                                   \
    OWN_FRAME static void name(double units) {                                       \
        for (unsigned long left = steps(#name, units), value = 1; left > 0; left--)  \
            __asm__ volatile("" : "=r"(value) : "0"(value * value));                 \
    }
WORK(prepare) WORK(longest) WORK(beside) WORK(produce) WORK(consume) WORK(inside) WORK(outside)

static void run_threads(long count, void *(*body)(void *)) {
    pthread_t threads[8];
    for (long index = 0; index < count; index++) pthread_create(&threads[index], NULL, body, (void *)index);
    for (long index = 0; index < count; index++) pthread_join(threads[index], NULL);
}

// Rounds of a serial step and a parallel one, between barriers.
static pthread_barrier_t barrier;
static double size = 1;
static int parties = 2, is_hand_made;

OWN_FRAME static void meet(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t all_here = PTHREAD_COND_INITIALIZER;
    static int arrived;
    if (!is_hand_made) return (void)pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&mutex);
    int complete = (arrived++ / parties + 1) * parties;
    if (arrived == complete) pthread_cond_broadcast(&all_here);
    while (arrived < complete) pthread_cond_wait(&all_here, &mutex);
    pthread_mutex_unlock(&mutex);
}

static void *in_rounds(void *index) {
    seed += (long)index;
    for (int round = 0; round < 40 / size; round++) {
        if (!index) prepare(6 * size);
        meet();
        index ? beside(9 * size) : longest(12 * size);
        meet();
    }
    return NULL;
}

static void rounds(void) {
    pthread_barrier_init(&barrier, NULL, parties);
    run_threads(parties, in_rounds);
}

static void openmp(void) {
    for (int round = 0; round < 40; round++) {
        prepare(6);
#pragma omp parallel for num_threads(2)
        for (int index = 0; index < 2; index++) index ? beside(9) : longest(12);
    }
}

static void *helper(void *unused) {
    beside(9);
    return unused;
}

static void fork_join(void) {
    for (int round = 0; round < 40; round++) {
        pthread_t thread;
        prepare(6);
        pthread_create(&thread, NULL, helper, NULL);
        longest(12);
        pthread_join(thread, NULL);
    }
}

// A producer and its consumers.
static struct { pthread_mutex_t mutex; pthread_cond_t filled, emptied; int length, capacity; double in, out; } queue =
    {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

OWN_FRAME static void put(void) {
    pthread_mutex_lock(&queue.mutex);
    while (queue.length == queue.capacity) pthread_cond_wait(&queue.emptied, &queue.mutex);
    queue.length++;
    pthread_mutex_unlock(&queue.mutex);
    pthread_cond_signal(&queue.filled);
}

OWN_FRAME static int get(void) {
    static atomic_int taken;
    if (taken++ >= 240) return 0;
    pthread_mutex_lock(&queue.mutex);
    while (queue.length == 0) pthread_cond_wait(&queue.filled, &queue.mutex);
    queue.length--;
    pthread_mutex_unlock(&queue.mutex);
    pthread_cond_signal(&queue.emptied);
    return 1;
}

static void *on_queue(void *index) {
    seed += (long)index;
    if (index) while (get()) consume(queue.out);
    else for (int item = 0; item < 240; item++) produce(queue.in), put();
    return NULL;
}

static void queued(int capacity, int consumers, double in, double out) {
    queue.capacity = capacity, queue.in = in, queue.out = out;
    run_threads(1 + consumers, on_queue);
}

// Threads that share a mutex.
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static double held, unheld;

static void *through_gate(void *index) {
    int is_locked = strcmp(change, "gate");
    seed += (long)index;
    for (int round = 0; round < 1400 / (held + unheld) / parties; round++) {
        outside(unheld);
        if (is_locked) pthread_mutex_lock(&gate);
        inside(held);
        if (is_locked) pthread_mutex_unlock(&gate);
    }
    return NULL;
}

static void locked(double in, double out) {
    held = in, unheld = out;
    run_threads(parties, through_gate);
}

// A thread that reports progress until it is told to stop.
static atomic_int is_done;

static void *ticker(void *unused) {
    while (!is_done) usleep(10000);
    return unused;
}

static void ticking(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, ticker, NULL);
    longest(700);
    is_done = 1;
    pthread_join(thread, NULL);
}

static void paced(int has_deadline) {
    struct timespec next, pause = {0, 4000000};
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (int frame = 0; frame < 70; frame++) {
        longest(4 + frame % 3);
        next.tv_nsec += 10000000, next.tv_sec += next.tv_nsec / 1000000000, next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, has_deadline ? TIMER_ABSTIME : 0, has_deadline ? &next : &pause, NULL);
    }
}

// The two ends of a pipeline.
static char block[16384];

static void source(void) {
    for (int item = 0; item < 240; item++) produce(2), fwrite(block, sizeof block, 1, stdout);
}

static void sink(void) {
    while (fread(block, sizeof block, 1, stdin)) consume(3);
}

int main(int count, char **arguments) {
    if (count < 2) return 2;
    if (count > 2) change = arguments[2];
#define IS(shape) (!strcmp(arguments[1], shape))
    if IS("barrier") rounds();
    else if IS("fine-barrier") size = 0.03, rounds();
    else if IS("random-barrier") varies = 1, size = 0.3, rounds();
    else if IS("condvar-barrier") is_hand_made = 1, rounds();
    else if IS("crowded-barrier") parties = 5, rounds();
    else if IS("fine-crowded") parties = 5, size = 0.01, rounds();
    else if IS("openmp") openmp();
    else if IS("fork-join") fork_join();
    else if IS("bounded") queued(4, 1, 2, 3);
    else if IS("random-bounded") varies = 1, queued(4, 1, 3, 2.5);
    else if IS("unbounded") queued(-1, 1, 3, 2);
    else if IS("backlog") queued(-1, 1, 2, 3);
    else if IS("lopsided") queued(-1, 1, 2, 0.6);
    else if IS("pool") varies = 1, queued(8, 4, 2, 4);
    else if IS("saturated") locked(3, 2);
    else if IS("unsaturated") locked(2, 2.6);
    else if IS("random-lock") varies = 1, locked(1, 1.5);
    else if IS("fine-lock") locked(0.15, 0.1);
    else if IS("crowded-lock") parties = 4, locked(3, 2);
    else if IS("ticker") ticking();
    else if IS("sleeps") paced(0);
    else if IS("deadlines") paced(1);
    else if IS("source") source();
    else if IS("sink") sink();
    else if IS("prepare") prepare(150);
    else if IS("longest") longest(500);
    else if IS("beside") beside(350);
    else return 2;
}
