// Has its own signals end its waits, and counts the waits that end in any other way. Its filter kills it for
// `restart_syscall`, which it never needs without a tracer. `interruptions ROUNDS`.
#include "spin.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/time.h>

static volatile sig_atomic_t was_handled;

static void note(int signal) { was_handled = signal; }

static void forbid_restarts(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) exit(2);
}

OWN_FRAME void work(void) {
    for (int step = 0; step < 20000; step++) __asm__ volatile("");
}

int main(int count, char **arguments) {
    int poller = epoll_create1(0), wrong = 0, rounds = count > 1 ? atoi(arguments[1]) : 1000;
    sigset_t none, alarm_only;
    sigemptyset(&none), sigemptyset(&alarm_only), sigaddset(&alarm_only, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm_only, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = note}, NULL);
    forbid_restarts();
    for (int round = 0; round < rounds; round++) {
        struct epoll_event event;
        was_handled = 0;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + round * 37 % 400}, NULL);
        work();
        // The signal can arrive only inside the call, so nothing else may end that. `syscall` keeps no copy of the
        // descriptor in a register, and the C library's wrapper does.
        long result = round % 2 ? epoll_pwait(poller, &event, 1, 20000, &none)
                                : syscall(SYS_epoll_pwait, poller, &event, 1, 20000, &none, 8);
        if (result != -1 || errno != EINTR || !was_handled) wrong++, dprintf(2, "round %d: %ld, %m\n", round, result);
        if (!was_handled) sigsuspend(&none);
        work();
        wrong += nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL) != 0;
    }
    dprintf(1, "%d waits ended wrongly\n", wrong);
    return 0;
}
