// `shares MS` spends half of MS in heavy, three tenths in medium and a fifth in the inlined light.
#include "spin.h"

OWN_FRAME void heavy(double ms) { SPEND(ms); }

OWN_FRAME void medium(double ms) { SPEND(ms); }

INLINED void light(double ms) { SPEND(ms); }

OWN_FRAME void outer(double ms) {
    medium(ms * 0.3);
    light(ms * 0.2);
}

int main(int count, char **arguments) {
    double ms = count > 1 ? atof(arguments[1]) : 300;
    heavy(ms * 0.5);
    outer(ms);
    return 0;
}
