// Two OpenMP threads. 200 ms are serial, one region is even, and in the other one thread has 400 ms and one has 100.
// A crowded machine stretches the time on the clock, so it prints how long the serial part and the mean wait really took.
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

OWN_FRAME double uneven(void) {
    double ends[2] = {0, 0}, waited = 0;
    for (int round = 0; round < 4; round++) {
#pragma omp parallel num_threads(2)
        {
            work(omp_get_thread_num() == round % 2 ? 100 : 25);
            ends[omp_get_thread_num()] = omp_get_wtime();
        }
        waited += __builtin_fabs(ends[0] - ends[1]) / 2;
    }
    return waited;
}

int main(void) {
    even();
    double began = omp_get_wtime();
    prepare();
    double serial = omp_get_wtime() - began;
    printf("%.0f %.0f\n", serial * 1e9, uneven() * 1e9);
    return 0;
}
