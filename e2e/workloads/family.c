// Works in a named thread, a forked child, a program that the child executes, and after its main thread has exited.
#include <sys/wait.h>

#include "spin.h"

OWN_FRAME void *in_thread(void *unused) {
    prctl(PR_SET_NAME, "named worker");
    SPEND(120);
    return unused;
}

OWN_FRAME void after_fork(void) { SPEND(80); }

OWN_FRAME void after_exec(void) { SPEND(100); }

OWN_FRAME void *execute_from_thread(void *program) {
    execl(program, "family", "executed", NULL);
    abort();
}

OWN_FRAME void *after_main(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    SPEND(100);
    exit(7);
}

int main(int count, char **arguments) {
    pthread_t thread;
    if (count > 1) return after_exec(), 0;
    if (fork() == 0) {
        after_fork();
        pthread_create(&thread, NULL, execute_from_thread, arguments[0]);
        pthread_join(thread, NULL);
    }
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    wait(NULL);
    pthread_create(&thread, NULL, after_main, (void *)pthread_self());
    pthread_exit(NULL);
}
