// `serving MILLISECONDS` answers each byte on the FIFO `requests` with one on `replies`, after that much work in
// `handle` and 1 ms in `parse`. The byte `!` ends it. `serving load COUNT` is its client.
#include "spin.h"

#include <fcntl.h>
#include <sys/stat.h>

#if __has_include(<ittnotify.h>)
#include <ittnotify.h>
#define BEGIN_REQUEST() __itt_task_begin(__itt_domain_create("shop"), __itt_null, __itt_null, __itt_string_handle_create("request"))
#define END_REQUEST() __itt_task_end(__itt_domain_create("shop"))
#else
#define BEGIN_REQUEST()
#define END_REQUEST()
#endif

OWN_FRAME void parse(void) { BURN(1); }
OWN_FRAME void handle(double milliseconds) { BURN(milliseconds); }

static int send_load(int count) {
    int requests = open("requests", O_WRONLY), replies = open("replies", O_RDONLY);
    char byte = '?';
    for (int sent = 0; sent < count; sent++) {
        if (write(requests, &byte, 1) != 1 || read(replies, &byte, 1) != 1) return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 3) return send_load(atoi(argv[2]));
    unlink("requests");
    unlink("replies");
    if (mkfifo("requests", 0600) || mkfifo("replies", 0600)) return 1;
    int requests = open("requests", O_RDWR), replies = open("replies", O_RDWR);
    announce();
    for (char byte; read(requests, &byte, 1) == 1;) {
        if (byte == '!') _exit(1);
        BEGIN_REQUEST();
        parse();
        handle(atof(argv[1]));
        END_REQUEST();
        if (write(replies, &byte, 1) != 1) return 1;
    }
}
