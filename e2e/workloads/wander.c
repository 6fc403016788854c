// `wander MS DEPTH` calls DEPTH deep by a new random way each time, so that few of its stacks repeat.
#include "spin.h"

static unsigned long state = 88172645463325252UL;

INLINED void step(int depth);

#define WAY(name) OWN_FRAME void name(int depth) { step(depth); }
WAY(north) WAY(east) WAY(south) WAY(west)

INLINED void step(int depth) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    if (depth > 0) return (void (*[])(int)){north, east, south, west}[state & 3](depth - 1);
    for (int turn = 0; turn < 20000; turn++) __asm__ volatile("" : : "r"(turn));
}

int main(int count, char **arguments) {
    if (count < 3) return 2;
    for (long long end = atof(arguments[1]) * 1e6; thread_ns() < end;)
        for (int trip = 0; trip < 50; trip++) north(atoi(arguments[2]));
    return 0;
}
