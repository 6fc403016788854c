// `terminal COMMAND...` is a tiny shell and its user. It runs COMMAND as a foreground job on a terminal of its own,
// types into it what it reads from the pipe `keys`, copies the screen to its output, and continues a stopped job
// when the file `fg` exists.
#include "spin.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

static int master;

static void copy(int from, int to) {
    char buffer[4096];
    for (long count; (count = read(from, buffer, sizeof buffer)) > 0 && write(to, buffer, count) == count;) {}
}

static void *type_keys(void *unused) {
    copy(open("keys", O_RDWR), master);
    return unused;
}

static int be_the_shell(char **command) {
    setsid();
    int terminal = open(ptsname(master), O_RDWR), status;
    close(master);
    ioctl(terminal, TIOCSCTTY, 0);
    for (int stream = 0; stream < 3; stream++) dup2(terminal, stream);
    signal(SIGTTOU, SIG_IGN);
    int job = fork();
    if (job == 0) {
        setpgid(0, 0);
        tcsetpgrp(0, getpid());
        signal(SIGTTOU, SIG_DFL);
        execvp(command[0], command);
        _exit(127);
    }
    while (waitpid(job, &status, WUNTRACED) == job && WIFSTOPPED(status)) {
        tcsetpgrp(0, getpid());
        dprintf(1, "job stopped\n");
        while (unlink("fg")) usleep(2000);
        tcsetpgrp(0, job);
        kill(-job, SIGCONT);
    }
    dprintf(1, "job ended with %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
    return 0;
}

int main(int count, char **arguments) {
    pthread_t typist;
    master = posix_openpt(O_RDWR | O_NOCTTY);
    if (count < 2 || grantpt(master) || unlockpt(master)) return 2;
    if (fork() == 0) return be_the_shell(arguments + 1);
    pthread_create(&typist, NULL, type_keys, NULL);
    copy(master, 1);
    return 0;
}
