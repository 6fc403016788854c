// Touches a known number of pages of each kind of data, each in a function of its own.
#include "spin.h"

#include <fcntl.h>
#include <sys/mman.h>

enum { PAGE = 4096 };
static char table[8000 * PAGE];

// It takes its time, so that an engine which samples only time sees each function too.
#define TOUCH(data, pages) \
    for (long page = 0; page < (pages); page++) ({ ((volatile char *)(data))[page * PAGE] = 1; for (int step = 0; step < 5000; step++) __asm__ volatile(""); })

OWN_FRAME void fill_global(void) { TOUCH(table, 8000); }

OWN_FRAME char *make_buffer(void) {
    char *volatile buffer = malloc(16000 * PAGE); // The allocation.
    return buffer;
}

OWN_FRAME void fill_heap(char *buffer) { TOUCH(buffer, 16000); } // The most faults.

OWN_FRAME void *fill_stack(void *result) {
    char frame[1500 * PAGE];
    TOUCH(frame, 1500);
    return result;
}

OWN_FRAME void fill_file(char *mapped) { TOUCH(mapped, 4000); }

OWN_FRAME void fill_mapping(char *mapped) { TOUCH(mapped, 6000); }

int main(void) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    int file = open("data.bin", O_CREAT | O_RDWR, 0600);
    if (ftruncate(file, 4000 * PAGE)) return 1;
    fill_global();
    fill_heap(make_buffer());
    fill_file(mmap(NULL, 4000 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0));
    fill_mapping(mmap(NULL, 6000 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    fill_stack(NULL);
    pthread_t thread;
    pthread_attr_t large;
    pthread_attr_init(&large), pthread_attr_setstacksize(&large, 8 << 20);
    pthread_create(&thread, &large, fill_stack, NULL), pthread_join(thread, NULL);
    return 0;
}
