// Works until it has had a signal, then a little more, and says how many came. It exits with 3.
#include "spin.h"

#include <signal.h>

static volatile sig_atomic_t signals;

static void count_signal(int signal) { signals += signal != 0; }

OWN_FRAME void before_signal(void) {
    BURN(100);
    announce();
    while (!signals) BURN(1);
}

int main(void) {
    alarm(300);
    signal(SIGINT, count_signal);
    signal(SIGTERM, count_signal);
    signal(SIGHUP, count_signal);
    before_signal();
    BURN(150);
    dprintf(1, "signals: %d\n", signals);
    return 3;
}
