// A library whose hot function is named by -DNAME, so that builds differ in nothing else.
#include "spin.h"

OWN_FRAME void NAME(double ms) { SPEND(ms); }

void run(double ms) { NAME(ms); }
