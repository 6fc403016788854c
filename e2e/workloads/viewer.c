// For the browser's tests: two phases, two named threads, recursion, and names that would do harm if they ran.
#include "spin.h"

OWN_FRAME void markup(void) __asm__("\"<script>alert(1)</script>\"");
OWN_FRAME void formula(void) __asm__("\"=1+1\"");
OWN_FRAME void awkward(void) __asm__("\"50%20+a&b é\"");
void markup(void) { BURN(40); }
void formula(void) { BURN(40); }
void awkward(void) { BURN(40); }

OWN_FRAME void parse_input(void) {
    BURN(500); // The hottest line.
}
OWN_FRAME void first_phase(void) { parse_input(); }

OWN_FRAME void descend(int levels) {
    if (levels) descend(levels - 1);
    else BURN(200);
}
OWN_FRAME void render_page(void) { BURN(300); }

OWN_FRAME void *walker(void *unused) {
    pthread_setname_np(pthread_self(), "walker");
    descend(4);
    return unused;
}

OWN_FRAME void second_phase(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, walker, NULL);
    render_page();
    pthread_join(thread, NULL);
    markup(), formula(), awkward();
}

OWN_FRAME void until_told(const char *file) {
    announce();
    while (!exists(file)) BURN(5);
}

int main(int count, char **words) {
    if (count > 1) until_told(words[1]);
    else first_phase(), second_phase();
    return 0;
}
