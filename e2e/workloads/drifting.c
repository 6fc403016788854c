// `drifting MS` spends 100 ms in `constant` and MS in `varying`. With NEWER, `retired` has given way to `added`.
#include "spin.h"

OWN_FRAME void constant(void) { BURN(100); }

OWN_FRAME void varying(double ms) {
    BURN(ms); // The line that varies.
}

#ifdef NEWER
OWN_FRAME void added(void) { BURN(40); }
#else
OWN_FRAME void retired(void) { BURN(40); }
#endif

int main(int count, char **words) {
    constant();
    varying(count > 1 ? atof(words[1]) : 60);
#ifdef NEWER
    added();
#else
    retired();
#endif
    return 0;
}
