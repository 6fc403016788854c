// Three loops that take about the same time: of floats, of integers, and one that no compiler can vectorize.
#include "spin.h"

enum { SIZE = 2048 };
float xs[SIZE], ys[SIZE];
int counts[SIZE], steps[SIZE];

OWN_FRAME void scale(float factor) {
    for (int at = 0; at < SIZE; at++) ys[at] = factor * xs[at] + 1; // The loop of floats.
}

OWN_FRAME void tally(void) {
    for (int at = 0; at < SIZE; at++) counts[at] += steps[at] ^ at;
}

OWN_FRAME void recur(float factor) {
    for (int at = 1; at < SIZE; at++) ys[at] = ys[at - 1] * factor + 1;
}

#define REPEAT(call) \
    for (long long end = thread_ns() + 200000000; thread_ns() < end;) for (int round = 0; round < 1000; round++) call

int main(void) {
    REPEAT(scale(0.5f));
    REPEAT(tally());
    REPEAT(recur(0.5f));
    return 0;
}
