// Two callers take turns above one recursion of 200 kB, whose frames are the same under both.
#include "spin.h"

OWN_FRAME void bottom(const char *caller, double ms) { SPEND_AS(caller, ms); }

OWN_FRAME int descend(int levels, const char *caller, double ms) {
    volatile char padding[1000];
    padding[0] = 0;
    if (levels == 0) bottom(caller, ms);
    else descend(levels - 1, caller, ms);
    return padding[0];
}

OWN_FRAME void from_left(void) { descend(200, __func__, 150); }

OWN_FRAME void from_right(void) { descend(200, __func__, 50); }

int main(void) {
    for (int round = 0; round < 4; round++) from_left(), from_right();
    return 0;
}
