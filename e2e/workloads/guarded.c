// Programs that a tracer's mere presence would break.
//   guarded sandbox      sleeps and computes under a filter that kills for `restart_syscall`
//   guarded interrupted  blocks in a large write until a signal's handler ends it, many times
//   guarded setuid PATH  has children compute and then execute PATH, and counts those that got its rights
//   guarded whoami       exits with 0 if it runs with another user's rights
//   guarded compute      computes for a moment, for a build with a sanitizer
#include "spin.h"

#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

OWN_FRAME static void compute(double milliseconds) { BURN(milliseconds); }

static int sandbox(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 2;
    if (exists("go-on")) announce();
    for (int round = 0, word = 0; round < 1500 || exists("go-on"); round++) {
        compute(0.01);
        if (round % 3 == 0) usleep(1);
        if (round % 3 == 1) syscall(SYS_futex, &word, FUTEX_WAIT, 0, &(struct timespec){.tv_nsec = 1000}, NULL, 0);
        if (round % 30 == 2) poll(NULL, 0, 1);
    }
    return dprintf(1, "survived\n") < 0;
}

static void notice(int signal) { (void)signal; }

static int interrupted(void) {
    static char block[4 << 20];
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = notice}, NULL);
    int wrong = 0;
    for (int round = 0; round < 100; round++) {
        int ends[2];
        if (pipe(ends)) return 2;
        compute(1);
        setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 3000}, {.tv_usec = 3000}}, NULL);
        // Nobody reads, so it returns what the pipe holds.
        long written = write(ends[1], block, sizeof block);
        setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
        wrong += written != read(ends[0], block, sizeof block);
        close(ends[0]);
        close(ends[1]);
    }
    return dprintf(1, "%d wrong counts\n", wrong) < 0;
}

static int run_setuid(char *path) {
    // A long command line keeps an exec for a while in the part where a tracer can still attach.
    static char word[100000];
    memset(word, 'x', sizeof word - 1);
    int with_rights = 0;
    for (int round = 0, status; round < 40; round++) {
        if (!fork()) {
            compute(round % 2 * 10);
            execl(path, path, "whoami", word, word, word, word, word, word, word, word, word, word, NULL);
            _exit(2);
        }
        wait(&status);
        with_rights += status == 0;
    }
    return dprintf(1, "%d of 40 had their rights\n", with_rights) < 0;
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "sandbox")) return sandbox();
    if (!strcmp(mode, "interrupted")) return interrupted();
    if (!strcmp(mode, "setuid") && count > 2) return run_setuid(arguments[2]);
    if (!strcmp(mode, "whoami")) return geteuid() == getuid();
    if (!strcmp(mode, "compute")) return compute(10), 0;
    return 2;
}
