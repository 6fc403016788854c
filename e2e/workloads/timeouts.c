// Waits out timeouts amid things that wake nobody without a tracer, and says of each whether it ended in time.
// The noise lasts until the waits are over, so a timeout that starts afresh at each disturbance never ends.
#include "spin.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { TIMEOUT_MS = 1000 };

static atomic_int is_over;
static int shared[2];

static long long wall_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static int in_epoll(void) { return epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, TIMEOUT_MS); }
static int in_poll(void) { return poll(NULL, 0, TIMEOUT_MS); }

static int in_sigtimedwait(void) {
    sigset_t never;
    sigemptyset(&never);
    sigaddset(&never, SIGUSR2);
    return sigtimedwait(&never, NULL, &(struct timespec){.tv_sec = TIMEOUT_MS / 1000}) < 0 && errno != EAGAIN;
}

static int in_recv(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = TIMEOUT_MS / 1000}, sizeof(struct timeval));
    return recv(ends[0], &(char){0}, 1, 0) < 0 && errno != EAGAIN;
}

static const struct { const char *name; int (*wait)(void); } WAITS[] = {
    {"epoll_wait", in_epoll}, {"poll", in_poll}, {"sigtimedwait", in_sigtimedwait}, {"recv", in_recv}};

static const char *verdict_of(int (*wait)(void)) {
    long long began = wall_ms();
    if (wait()) return "failed";
    long long took = wall_ms() - began;
    return took < TIMEOUT_MS - 10 ? "ended early" : took > 2 * TIMEOUT_MS - 100 ? "ended late" : "ended in time";
}

OWN_FRAME static void compute(int milliseconds) { BURN(milliseconds); }

// Each waiter is a process, with children that exit one after another and a parent that sends it ignored signals.
static pid_t start_waiter(int index) {
    pid_t waiter = fork();
    if (waiter) return waiter;
    compute(20);
    for (int child = 1; child <= 12; child++)
        if (!fork()) _exit(usleep(child * 75000));
    const char *verdict = verdict_of(WAITS[index].wait);
    while (wait(NULL) > 0) {}
    dprintf(shared[1], "%d %s %s\n", index, WAITS[index].name, verdict);
    _exit(0);
}

static void *wait_beside_a_parent(void *verdict) {
    *(const char **)verdict = verdict_of(in_epoll);
    is_over = 1;
    return NULL;
}

// One thread waits, while another computes and has children that exit.
static void wait_in_a_thread(void) {
    const char *verdict;
    pthread_t thread;
    pthread_create(&thread, NULL, wait_beside_a_parent, &verdict);
    usleep(20000);
    while (!is_over) {
        pid_t child = fork();
        if (!child) compute(2), _exit(0);
        while (!waitpid(child, NULL, WNOHANG)) compute(1);
        compute(10);
    }
    pthread_join(thread, NULL);
    dprintf(1, "epoll_wait in a thread %s\n", verdict);
}

int main(void) {
    enum { COUNT = sizeof WAITS / sizeof *WAITS };
    pid_t waiters[COUNT];
    alarm(300);
    if (pipe(shared)) return 2;
    for (int index = 0; index < COUNT; index++) waiters[index] = start_waiter(index);
    close(shared[1]);
    for (int left = COUNT; left > 0; usleep(5000))
        for (int index = 0; index < COUNT; index++) {
            if (waiters[index] && waitpid(waiters[index], NULL, WNOHANG)) waiters[index] = 0, left--;
            if (waiters[index]) kill(waiters[index], SIGWINCH);
        }
    char lines[COUNT][64], line[64];
    for (FILE *told = fdopen(shared[0], "r"); fgets(line, sizeof line, told);) strcpy(lines[line[0] - '0'], line + 2);
    for (int index = 0; index < COUNT; index++) dprintf(1, "%s", lines[index]);
    wait_in_a_thread();
    return 0;
}
