// For the browser's tests: two phases, two named threads, recursion, and names that would do harm if they ran.
#include "spin.h"

// In assembly, as a compiler would put the quotes around such a name into the debug information too.
#define COUNTS_DOWN(function, name)                                                                       \
    void function(long steps) __asm__("\"" name "\"");                                                    \
    __asm__(".pushsection .text.odd, \"ax\"; .type \"" name "\", @function; \"" name "\": .cfi_startproc;" \
            "1: dec %rdi; jnz 1b; ret; .cfi_endproc; .size \"" name "\", . - \"" name "\"; .popsection")
COUNTS_DOWN(markup, "<script>alert(1)</script>");
COUNTS_DOWN(formula, "=1+1");
COUNTS_DOWN(awkward, "50%20+a&b é");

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
    markup(80000000), formula(80000000), awkward(80000000);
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
