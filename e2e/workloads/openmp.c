// Parallel regions in which one thread has four times the other's work.
#include "team.h"

#include <omp.h>

OWN_FRAME void relax(int milliseconds) { BURN(milliseconds); }

int main(void) {
    long long waited = 0;
    keep_to_two_cpus();
    for (int sweep = 0; sweep < 40; sweep++) {
#pragma omp parallel num_threads(2) reduction(+ : waited)
        {
            relax(omp_get_thread_num() ? 5 : 20);
            TIMED(waited, _Pragma("omp barrier"));
        }
    }
    dprintf(1, "waited main %lld\n", waited);
    return 0;
}
