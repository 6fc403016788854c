// `crowd N` has N threads. Ten of them work until the file `end` exists, and the others sleep.
#include "spin.h"

OWN_FRAME void *work(void *unused) {
    while (!exists("end")) BURN(1);
    exit(0);
    return unused;
}

OWN_FRAME void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int count, char **arguments) {
    pthread_attr_t small;
    pthread_t thread;
    alarm(300);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    for (int left = count > 1 ? atoi(arguments[1]) : 1; left > 0; left--)
        if (pthread_create(&thread, &small, left <= 10 ? work : idle, NULL)) return 1;
    announce();
    pthread_exit(NULL);
}
