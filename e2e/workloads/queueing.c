// One thread holds a lock for long, and eight others each take it for a moment.
#include "spin.h"

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_over;

OWN_FRAME void hold(void) {
    BURN(30); // The holder's line.
}

OWN_FRAME void *glance(void *unused) {
    while (!is_over) pthread_mutex_lock(&gate), pthread_mutex_unlock(&gate), usleep(2000);
    return unused;
}

int main(void) {
    pthread_t threads[8];
    for (int index = 0; index < 8; index++) pthread_create(&threads[index], NULL, glance, NULL);
    for (int round = 0; round < 20; round++) pthread_mutex_lock(&gate), hold(), pthread_mutex_unlock(&gate), usleep(3000);
    is_over = 1;
    for (int index = 0; index < 8; index++) pthread_join(threads[index], NULL);
}
