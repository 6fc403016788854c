// Alternates short bursts of work with calls that the kernel fails with EINTR after any stop, and counts those.
// It also counts queued signals, each of which must arrive once. It runs until the file `end` exists.
#include "spin.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>

static atomic_long broken, handled, is_ending;
static int poller, sockets[2];

static void count_signal(int signal) { handled += signal != 0; }

static int block_briefly(long call) {
    struct timespec moment = {.tv_nsec = 300000};
    struct epoll_event event;
    sigset_t never;
    sigemptyset(&never);
    sigaddset(&never, SIGUSR2);
    char byte;
    if (call == 0) return epoll_wait(poller, &event, 1, 1);
    if (call == 1) return sigtimedwait(&never, NULL, &moment);
    if (call == 2) return recv(sockets[0], &byte, 1, 0);
    return nanosleep(&moment, NULL);
}

OWN_FRAME void *work_and_wait(void *call) {
    while (!is_ending) {
        BURN(0.05);
        if (block_briefly((long)call) < 0 && errno == EINTR) broken++;
    }
    return NULL;
}

OWN_FRAME void *wait_for_ever(void *unused) {
    for (struct epoll_event event;; broken++) epoll_wait(poller, &event, 1, -1);
    return unused;
}

int main(void) {
    struct timeval patience = {.tv_usec = 1000};
    pthread_t threads[5];
    sigset_t queued;
    alarm(300);
    poller = epoll_create1(0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    signal(SIGRTMIN, count_signal);
    sigemptyset(&queued);
    sigaddset(&queued, SIGRTMIN);
    pthread_sigmask(SIG_BLOCK, &queued, NULL);
    for (long call = 0; call < 5; call++) pthread_create(threads + call, NULL, call < 4 ? work_and_wait : wait_for_ever, (void *)call);
    pthread_sigmask(SIG_UNBLOCK, &queued, NULL);

    announce();
    long sent = 0;
    for (; !exists("end"); sent++) {
        sigqueue(getpid(), SIGRTMIN, (union sigval){0});
        // Ignored by default, so without a tracer it wakes nobody.
        pthread_kill(threads[sent % 5], SIGWINCH);
        BURN(0.05);
    }
    is_ending = 1;
    for (int call = 0; call < 4; call++) pthread_join(threads[call], NULL);
    dprintf(1, "%ld calls broken, %ld signals missed\n", (long)broken, sent - handled);
    return 0;
}
