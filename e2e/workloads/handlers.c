// Works inside a signal handler: on the thread's own stack, or with any argument on an alternate one.
#include "spin.h"

#include <signal.h>

static volatile sig_atomic_t was_handled;

OWN_FRAME void handler(int signal) {
    SPEND(300);
    was_handled = signal;
}

OWN_FRAME void interrupted(void) {
    ualarm(5000, 0);
    while (!was_handled) {}
}

int main(int count, char **arguments) {
    stack_t alternate = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    struct sigaction action = {.sa_handler = handler, .sa_flags = count > 1 ? SA_ONSTACK : 0};
    sigaltstack(&alternate, NULL);
    sigaction(SIGALRM, &action, NULL);
    interrupted();
    return 0;
}
