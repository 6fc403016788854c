// A library for Python. It ends a thread inside the evaluator, whose thread state then points at dead stack. A
// thread-local destructor overwrites some of that stack's words, and allocates enough to be sampled.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

extern int __cxa_thread_atexit_impl(void (*destructor)(void *), void *argument, void *library);
extern void *__dso_handle;

enum { WORDS = 8192, STRIDE = 12, BLOCK_BYTES = 8 << 20 };

static const uintptr_t UNMAPPED = 0x10000010000;
static _Atomic int ended;

// Below STRIDE, a pattern is one word of every STRIDE. The next is all words, and any later one is none.
static void overwrite_and_allocate(void *argument) {
    uintptr_t pattern = (uintptr_t)argument;
    volatile uintptr_t words[WORDS];
    for (uintptr_t index = 0; index < WORDS; index++) {
        if (pattern == STRIDE || index % STRIDE == pattern) words[index] = UNMAPPED;
    }
    void *volatile block = malloc(BLOCK_BYTES);
    free(block);
    ended++;
}

void end_thread(int pattern) {
    __cxa_thread_atexit_impl(overwrite_and_allocate, (void *)(uintptr_t)pattern, &__dso_handle);
    pthread_exit(NULL);
}

int ended_threads(void) { return ended; }
