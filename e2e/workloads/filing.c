// Does I/O in many ways.
//   filing ways               writes and reads known amounts through each interface, on descriptors that change hands
//   filing habit WHICH BATCH  does `read`, `save` or `fetch`, with BATCH items at a time
//   filing delicate           prints what calls return where a careless hook would change that
//   filing confined           reads in a worker, under a filter that kills for nearly every call
//   filing steady             writes, and asks a server, until the file `stop` exists
//   filing paced CALLS STEPS  computes for STEPS after each call, and prints its time
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline, noclone))
#define CHECK(holds) do { if (!(holds)) { perror(#holds); exit(1); } } while (0)
#define REPEAT(times) for (long round = 0; round < (times); round++)

static char block[1 << 16];

static int create(const char *name, int flags) {
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC | flags, 0600);
    CHECK(file >= 0);
    return file;
}

OWN_FRAME static void through_streams(void) {
    FILE *stream = fopen("stream.txt", "w");
    REPEAT(1000) fprintf(stream, "%99d\n", 7);
    fclose(stream);
    stream = fopen("./sub/../stream.txt", "r");
    while (fgets(block, 200, stream)) {}
    fclose(stream);
}

OWN_FRAME static void through_variants(void) {
    int folder = open("sub", O_DIRECTORY);
    int file = openat(folder, "variants.bin", O_RDWR | O_CREAT, 0600);
    struct iovec halves[] = {{block, 50}, {block, 50}};
    CHECK(writev(file, halves, 2) == 100 && pwrite(file, block, 100, 100) == 100);
    CHECK(syscall(SYS_pwrite64, file, block, 100, 200) == 100);
    CHECK(preadv(file, halves, 2, 0) == 100);
    int copy = create("copy.bin", 0);
    CHECK(sendfile(copy, file, &(off_t){0}, 300) == 300);
    close(copy), close(file), close(folder);
    DIR *listing = opendir("sub");
    while (readdir(listing)) {}
    closedir(listing);
}

// One number stands for three files in turn, and two children take it over.
OWN_FRAME static void through_reused_numbers(void) {
    int file = create("first.bin", 0);
    CHECK(write(file, block, 1) == 1);
    int copy = dup(file);
    close(file);
    CHECK(create("second.bin", 0) == file && write(file, block, 20) == 20 && write(copy, block, 2) == 2);
    if (!vfork()) _exit(dup2(copy, file) < 0 || close(copy));
    wait(NULL);
    CHECK(write(file, block, 20) == 20);
    if (!fork()) _exit(write(file, block, 20) != 20);
    wait(NULL);
    if (!fork()) _exit(dup2(file, 1) < 0 || execlp("head", "head", "-c", "20", "/dev/zero", NULL));
    wait(NULL);
    CHECK(chdir("sub") == 0 && dup2(create("third.bin", 0), file) == file && write(file, block, 300) == 300);
}

static int ways(void) {
    CHECK(system("mkdir -p sub") == 0);
    through_streams();
    through_variants();
    CHECK(open("absent", O_RDONLY) < 0);
    through_reused_numbers();
    return 0;
}

OWN_FRAME static void read_index(size_t step) {
    int file = create("index.bin", 0);
    CHECK(ftruncate(file, 600000) == 0);
    while (read(file, block, step) > 0) {} // Each read
    close(file);
}

OWN_FRAME static void save_records(int batch) {
    int file = create("records.log", 0);
    REPEAT(batch > 1 ? 1 : 300) CHECK(write(file, block, 30 * batch) > 0 && fdatasync(file) == 0); // Each record
    close(file);
}

OWN_FRAME static void fetch_items(int server, int batch) {
    REPEAT(4000 / batch) CHECK(write(server, block, batch) == batch && read(server, block, sizeof block) > 0); // Each item
}

// Returns a connection to a child that echoes.
static int start_server(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
    if (!fork()) {
        int client = accept(listener, NULL, NULL);
        for (ssize_t got; (got = read(client, block, sizeof block)) > 0;) CHECK(write(client, block, got) == got);
        _exit(0);
    }
    int server = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(server, (void *)&address, sizeof address) == 0);
    return server;
}

static int habit(const char *which, int batch) {
    if (!strcmp(which, "read")) read_index(batch);
    if (!strcmp(which, "save")) save_records(batch);
    if (!strcmp(which, "fetch")) {
        int server = start_server();
        fetch_items(server, batch);
        close(server);
        wait(NULL);
    }
    return 0;
}

static int ends[2];

static void note_cleanup(void *unused) { puts("cleaned up"); }

static void *block_in_read(void *stream) {
    pthread_cleanup_push(note_cleanup, NULL);
    CHECK(stream ? fgetc(stream) != EOF : read(ends[0], block, 1) > 0);
    pthread_cleanup_pop(0);
    return NULL;
}

static void write_in_handler(int signal) { CHECK(write(ends[1], "", 0) == 0); }

#define SHOW(call) (errno = 77, result = (call), printf("%s: %ld, errno %d\n", #call, result < 0 ? -1 : result, errno))

static int delicate(void) {
    long result;
    void *volatile bad = (void *)8;
    SHOW(pipe(ends) + ends[0]);
    SHOW(write(ends[1], "x", 1));
    SHOW(read(ends[0], block, 1));
    SHOW(read(99, block, 1));
    SHOW(close(-100));
    SHOW(open(bad, O_RDONLY));
    SHOW(openat(99, bad, O_TMPFILE, 0));
    SHOW(connect(ends[0], bad, 16));
    SHOW(syscall(SYS_statx, 0, NULL, 0, 0, NULL));
#ifdef SYS_poll
    SHOW(syscall(SYS_poll, bad, 1, 0));
#endif
    SHOW(fopen("absent", "r") != NULL);
    SHOW(open(".", O_RDONLY));

    FILE *streams[] = {NULL, fdopen(ends[0], "r")};
    REPEAT(2) {
        pthread_t thread;
        void *outcome;
        pthread_create(&thread, NULL, block_in_read, streams[round]);
        usleep(20000);
        pthread_cancel(thread);
        pthread_join(thread, &outcome);
        printf("cancelled: %d\n", outcome == PTHREAD_CANCELED);
    }

    sigaltstack(&(stack_t){.ss_sp = malloc(16384), .ss_size = 16384}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = write_in_handler, .sa_flags = SA_ONSTACK}, NULL);
    ualarm(200, 200);
    SHOW(read(ends[0], block, 1));
    REPEAT(100000) CHECK(write(ends[1], "", 0) == 0);
    ualarm(0, 0);
    return 0;
}

#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static int confined(void) {
    int status;
    if (fork()) return wait(&status), printf("status %d\n", status) < 0;
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(SYS_openat), ALLOW(SYS_ftruncate), ALLOW(SYS_read), ALLOW(SYS_close), ALLOW(SYS_exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    read_index(600);
    _exit(0);
}

OWN_FRAME static int steady(void) {
    int file = create("steady.bin", 0);
    int server = start_server();
    printf("ready %d\n", getpid());
    fflush(stdout);
    while (access("stop", F_OK)) {
        REPEAT(10) CHECK(pwrite(file, block, 100, 0) == 100);
        fetch_items(server, 4000);
        usleep(1000);
    }
    return 0;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

OWN_FRAME static void compute(long steps) {
    static volatile unsigned long state = 1;
    unsigned long value = state;
    REPEAT(steps) value = value * 6364136223846793005 + (value >> 29);
    state = value;
}

static int paced(long calls, long steps) {
    int file = create("paced.bin", 0);
    CHECK(write(file, block, 4096) == 4096);
    double began = now();
    REPEAT(calls) {
        CHECK(pread(file, block, 64, 0) == 64);
        compute(steps);
    }
    return printf("seconds %f\n", now() - began) < 0;
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    if (!strcmp(mode, "ways")) return ways();
    if (!strcmp(mode, "habit") && count > 3) return habit(words[2], atoi(words[3]));
    if (!strcmp(mode, "delicate")) return delicate();
    if (!strcmp(mode, "confined")) return confined();
    if (!strcmp(mode, "steady")) return steady();
    if (!strcmp(mode, "paced") && count > 3) return paced(atol(words[2]), atol(words[3]));
    return 2;
}
