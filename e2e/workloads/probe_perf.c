// Exits with 0 where this user may open a perf event.
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct perf_event_attr clock = {.size = sizeof clock, .type = PERF_TYPE_SOFTWARE, .exclude_kernel = 1};
    return syscall(SYS_perf_event_open, &clock, 0, -1, -1, 0) < 0;
}
