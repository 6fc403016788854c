// Two OpenMP threads. 200 ms are serial, one region is even, and in the other one thread has 400 ms and one has 100.
#include "spin.h"

#include <omp.h>

OWN_FRAME void prepare(void) { BURN(200); }

OWN_FRAME void work(double ms) { BURN(ms); }

OWN_FRAME void even(void) {
    for (int round = 0; round < 4; round++) {
#pragma omp parallel num_threads(2)
        work(50);
    }
}

OWN_FRAME void uneven(void) {
    for (int round = 0; round < 4; round++) {
#pragma omp parallel num_threads(2)
        work(omp_get_thread_num() == round % 2 ? 100 : 25);
    }
}

int main(void) {
    even();
    prepare();
    uneven();
    return 0;
}
