// A library to preload. It hangs a command that has the argument `ptrace`, and puts its pid into the file `stalled`.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void stall(void) {
    char line[4096];
    int file = open("/proc/self/cmdline", O_RDONLY);
    long length = read(file, line, sizeof line - 1);
    close(file);
    for (long at = 0; at < length; at += strnlen(line + at, length - at) + 1) {
        if (strncmp(line + at, "ptrace", length - at)) continue;
        dprintf(creat("stalled", 0644), "%d", getpid());
        sleep(300);
    }
}
