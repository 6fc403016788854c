// Moves blocks through every kind of call that a signal would cut short. With no signal handler each call is whole,
// so it prints the same on every run: a line for each kind, with the short calls and the bytes that arrived wrong.
#include "spin.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <termios.h>

enum { BLOCK = 1 << 20, MESSAGES = 64 };
enum Channel { PIPE, UNIX, TCP, TERMINAL, DATAGRAMS };

static char pattern[BLOCK], received[BLOCK];
static int rounds, pattern_file;

// Uneven parts, one of them empty, so that a cut can fall anywhere.
static struct msghdr parts_of(char *block, struct iovec parts[5]) {
    size_t sizes[] = {1, 300001, 0, 500000, BLOCK - 800002};
    for (int part = 0; part < 5; block += sizes[part++]) parts[part] = (struct iovec){block, sizes[part]};
    return (struct msghdr){.msg_iov = parts, .msg_iovlen = 5};
}

static long by_write(int fd) { return write(fd, pattern, BLOCK); }
static long by_send(int fd) { return send(fd, pattern, BLOCK, 0); }
static long by_sendfile(int fd) { return sendfile(fd, pattern_file, &(off_t){0}, BLOCK); }

static long by_writev(int fd) {
    struct iovec parts[5];
    return writev(fd, parts_of(pattern, parts).msg_iov, 5);
}

static long by_sendmsg(int fd) {
    struct iovec parts[5];
    struct msghdr message = parts_of(pattern, parts);
    return sendmsg(fd, &message, 0);
}

#ifdef __aarch64__
// The compiler may keep values in the flags and in every register but x0 across a system call.
OWN_FRAME static long by_bare_write(long fd) {
    register long result __asm__("x0") = fd, count __asm__("x2") = BLOCK, fourth __asm__("x3") = 4, fifth __asm__("x4") = 5;
    register long number __asm__("x8") = SYS_write, scratch __asm__("x16") = 16, were_equal __asm__("x9");
    register char *buffer __asm__("x1") = pattern;
    __asm__ volatile("cmp x3, x3; svc #0; cset x9, eq"
                     : "+r"(result), "+r"(buffer), "+r"(count), "+r"(fourth), "+r"(fifth), "+r"(number), "+r"(scratch), "=&r"(were_equal)
                     :
                     : "cc", "memory");
    int are_kept = buffer == pattern && count == BLOCK && fourth == 4 && fifth == 5 && number == SYS_write && scratch == 16;
    return are_kept && were_equal ? result : -1;
}
#else
// The compiler may keep values in every register but three across a system call, and data under the stack pointer.
OWN_FRAME static long by_bare_write(long fd) {
    long result = SYS_write, first = fd, count = BLOCK, under;
    char *buffer = pattern;
    register long fourth __asm__("r10") = 4, fifth __asm__("r8") = 5;
    __asm__ volatile("movq $77, -128(%%rsp); syscall; movq -128(%%rsp), %[under]"
                     : "+a"(result), "+D"(first), "+S"(buffer), "+d"(count), "+r"(fourth), "+r"(fifth), [under] "=&b"(under)
                     :
                     : "rcx", "r11", "memory");
    return first == fd && buffer == pattern && count == BLOCK && fourth == 4 && fifth == 5 && under == 77 ? result : -1;
}
#endif
static long by_inline_write(int fd) { return by_bare_write(fd); }

static long by_many_messages(int fd, char *block) {
    struct iovec parts[MESSAGES];
    struct mmsghdr messages[MESSAGES] = {0};
    for (int index = 0; index < MESSAGES; index++) {
        parts[index] = (struct iovec){block + index * (BLOCK / MESSAGES), BLOCK / MESSAGES};
        messages[index].msg_hdr = (struct msghdr){.msg_iov = parts + index, .msg_iovlen = 1};
    }
    long count = block == pattern ? sendmmsg(fd, messages, MESSAGES, 0) : recvmmsg(fd, messages, MESSAGES, 0, NULL);
    return count * (BLOCK / MESSAGES);
}
static long by_sendmmsg(int fd) { return by_many_messages(fd, pattern); }
static long by_recvmmsg(int fd) { return by_many_messages(fd, received); }

static long by_reads(int fd) {
    long done = 0;
    for (long count; done < BLOCK && (count = read(fd, received + done, BLOCK - done)) > 0;) done += count;
    return done;
}

static long by_recv(int fd) { return recv(fd, received, BLOCK, MSG_WAITALL); }

static long by_recvmsg(int fd) {
    struct iovec parts[5];
    struct msghdr message = parts_of(received, parts);
    return recvmsg(fd, &message, MSG_WAITALL);
}

static void open_channel(enum Channel channel, int ends[2]) {
    if (channel == PIPE && pipe(ends)) exit(2);
    if (channel == UNIX && socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) exit(2);
    if (channel == DATAGRAMS && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends)) exit(2);
    if (channel == TCP) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        ends[1] = socket(AF_INET, SOCK_STREAM, 0);
        if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) exit(2);
        getsockname(listener, (void *)&address, &(socklen_t){sizeof address});
        if (connect(ends[1], (void *)&address, sizeof address)) exit(2);
        ends[0] = accept(listener, NULL, NULL);
    }
    if (channel == TERMINAL) {
        struct termios raw = {0};
        ends[0] = posix_openpt(O_RDWR | O_NOCTTY);
        if (unlockpt(ends[0]) || (ends[1] = open(ptsname(ends[0]), O_RDWR | O_NOCTTY)) < 0) exit(2);
        cfmakeraw(&raw);
        tcsetattr(ends[1], TCSANOW, &raw);
    }
}

static long long computed_ns;

OWN_FRAME static void compute(void) {
    long long began = thread_ns();
    BURN(0.3);
    computed_ns += thread_ns() - began;
}

OWN_FRAME static void transfer(const char *name, enum Channel channel, long (*put)(int), long (*get)(int)) {
    int ends[2], faults = 0, status, count = channel == TERMINAL ? rounds / 8 : rounds;
    open_channel(channel, ends);
    if (!fork()) {
        close(ends[1]);
        for (int round = 0; round < count; round++) faults += get(ends[0]) != BLOCK || memcmp(received, pattern, BLOCK);
        _exit(faults > 99 ? 99 : faults);
    }
    for (int round = 0; round < count && !faults; round++) {
        compute();
        faults += put(ends[1]) != BLOCK;
    }
    if (faults) close(ends[1]);
    wait(&status);
    dprintf(1, "%s: %d short, %d wrong\n", name, faults, WEXITSTATUS(status));
    close(ends[0]);
    close(ends[1]);
}

OWN_FRAME static void fill(void) {
    int zeros = open("/dev/zero", O_RDONLY), noise = open("/dev/urandom", O_RDONLY), copy = memfd_create("copy", 0), faults = 0;
    for (int round = 0; round < rounds / 4; round++) {
        struct iovec parts[5];
        faults += read(zeros, received, BLOCK) != BLOCK;
        faults += readv(noise, parts_of(received, parts).msg_iov, 5) != BLOCK;
        faults += getrandom(received, BLOCK, 0) != BLOCK;
        faults += copy_file_range(pattern_file, &(off_t){0}, copy, &(off_t){0}, BLOCK, 0) != BLOCK;
    }
    dprintf(1, "devices and files: %d short\n", faults);
}

// `transfers ROUNDS`; with a further argument it only writes to a pipe, and says how long it computed in between.
int main(int count, char **arguments) {
    rounds = count > 1 ? atoi(arguments[1]) : 40;
    alarm(300);
    for (unsigned index = 0; index < BLOCK; index++) pattern[index] = index * 2654435761u >> 24;
    pattern_file = memfd_create("pattern", 0);
    if (write(pattern_file, pattern, BLOCK) != BLOCK) return 2;
    transfer("write to a pipe", PIPE, by_write, by_reads);
    if (count > 2) return dprintf(1, "spent compute %lld\n", computed_ns) < 0;
    transfer("inline write to a pipe", PIPE, by_inline_write, by_reads);
    transfer("writev to a pipe", PIPE, by_writev, by_reads);
    transfer("write to a terminal", TERMINAL, by_write, by_reads);
    transfer("send and recv on a Unix socket", UNIX, by_send, by_recv);
    transfer("sendmsg and recvmsg on a Unix socket", UNIX, by_sendmsg, by_recvmsg);
    transfer("writev and recv on TCP", TCP, by_writev, by_recv);
    transfer("sendfile and recvmsg on TCP", TCP, by_sendfile, by_recvmsg);
    transfer("sendmmsg and recvmmsg", DATAGRAMS, by_sendmmsg, by_recvmmsg);
    fill();
    return 7;
}
