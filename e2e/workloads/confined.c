// Programs that an agent inside them could break.
//   confined worker      a forked worker allocates under a filter that kills for nearly every call
//   confined exec        executes itself under a filter that kills for the calls of an agent's setup
//   confined user PATH   becomes another user, and executes PATH with "allocate"
//   confined killed      kills children in the middle of their allocations, and then allocates itself
//   confined brief       has hundreds of threads and children that allocate and end at once
//   confined tasks       announces tasks in a forked worker, under a filter that kills for nearly every call
#include "spin.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#if __has_include(<ittnotify.h>)
#include <ittnotify.h>
#endif

#define LOAD_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(call) ON(call, SECCOMP_RET_ALLOW)
#define FORBID(call) ON(call, SECCOMP_RET_KILL_PROCESS)

static void *volatile kept;

static void install(struct sock_filter *steps, size_t bytes) {
    struct sock_fprog filter = {bytes / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) _exit(2);
}

static void forbid_nearly_all(void) {
    struct sock_filter steps[] = {
        LOAD_NUMBER,          ALLOW(SYS_exit_group),    ALLOW(SYS_brk),
        ALLOW(SYS_getrandom), ALLOW(SYS_clock_gettime), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    install(steps, sizeof steps);
}

// 100 MB in all.
OWN_FRAME static void allocate(void) {
    for (int round = 0; round < 5000; round++) {
        free(kept = malloc(20000));
        BURN(0.02);
    }
}

static int report_child(void) {
    int status;
    wait(&status);
    return dprintf(1, "status %d\n", status) < 0;
}

static int worker(void) {
    if (fork()) return report_child();
    forbid_nearly_all();
    allocate();
    _exit(0);
}

static int execute_confined(char *self) {
    struct sock_filter steps[] = {
        LOAD_NUMBER, FORBID(SYS_socket), FORBID(SYS_memfd_create), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install(steps, sizeof steps);
    return execl(self, self, "allocate", NULL);
}

static int killed(void) {
    for (int round = 0; round < 60; round++) {
        int child = fork();
        while (!child) free(kept = malloc(100000));
        usleep(300);
        kill(child, SIGKILL);
        wait(NULL);
        usleep(20000);
    }
    allocate();
    return 0;
}

OWN_FRAME static void *allocate_once(void *unused) {
    free(kept = malloc(4 << 20));
    return unused;
}

static int brief(void) {
    for (int round = 0; round < 200; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, allocate_once, NULL);
        pthread_join(thread, NULL);
        if (!fork()) _exit(allocate_once(NULL) != NULL);
        wait(NULL);
        usleep(1000);
    }
    return 0;
}

#if __has_include(<ittnotify.h>)
static int tasks(void) {
    __itt_domain *domain = __itt_domain_create("shop");
    __itt_string_handle *inherited = __itt_string_handle_create("inherited");
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("parent"));
    if (fork()) {
        int failed = report_child();
        __itt_task_end(domain);
        return failed;
    }
    forbid_nearly_all();
    for (int round = 0; round < 10; round++) {
        __itt_task_begin(domain, __itt_null, __itt_null, round % 2 ? inherited : __itt_string_handle_create("own"));
        BURN(10);
        __itt_task_end(domain);
    }
    _exit(0);
}
#endif

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "allocate")) return allocate(), dprintf(1, "allocated\n") < 0;
    if (!strcmp(mode, "worker")) return worker();
    if (!strcmp(mode, "exec")) return execute_confined(arguments[0]);
    if (!strcmp(mode, "user") && count > 2) return setuid(65534) || execl(arguments[2], arguments[2], "allocate", NULL);
    if (!strcmp(mode, "killed")) return killed();
    if (!strcmp(mode, "brief")) return brief();
#if __has_include(<ittnotify.h>)
    if (!strcmp(mode, "tasks")) return tasks();
#endif
    return 2;
}
