// Obeys its arguments in order, so that a test can do things to libraries between their uses:
//   load PATH, memfd PATH, run MS, unload, shell COMMAND, and serve, which runs until the file `end` exists.
#include "spin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) fprintf(stderr, "%s\n", dlerror()), exit(1);
    return library;
}

static void *load_through_memfd(const char *path) {
    char name[32];
    int memory = memfd_create("plugin", 0);
    if (sendfile(memory, open(path, O_RDONLY), NULL, 1 << 30) < 0) exit(1);
    sprintf(name, "/proc/self/fd/%d", memory);
    return load(name);
}

OWN_FRAME void call(void *library, double ms) { ((void (*)(double))dlsym(library, "run"))(ms); }

int main(int count, char **words) {
    void *library = NULL;
    alarm(300);
    for (int at = 1; at < count; at++) {
        const char *verb = words[at];
        if (!strcmp(verb, "load")) library = load(words[++at]);
        if (!strcmp(verb, "memfd")) library = load_through_memfd(words[++at]);
        if (!strcmp(verb, "run")) call(library, atof(words[++at]));
        if (!strcmp(verb, "unload")) dlclose(library);
        if (!strcmp(verb, "shell") && system(words[++at])) return 1;
        if (!strcmp(verb, "serve"))
            for (announce(); !exists("end");) call(library, 10);
    }
    return 0;
}
