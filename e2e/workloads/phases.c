// Stays in first_phase until the file `second` exists, then in second_phase until `end` does.
#include "spin.h"

OWN_FRAME void first_phase(void) {
    while (!exists("second") && !exists("end")) BURN(2);
}

OWN_FRAME void second_phase(void) {
    dprintf(1, "second\n");
    while (!exists("end")) BURN(2);
}

int main(void) {
    // No test needs it for this long, so a killed test leaves nothing running.
    alarm(300);
    announce();
    first_phase();
    second_phase();
    return 0;
}
