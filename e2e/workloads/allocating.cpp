// Uses the heap in known ways, and prints `bytes FUNCTION N` for each. `allocating N` times N steady allocations.
#include "spin.h"

#include <malloc.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <vector>

static void *volatile last;
#define TELL(bytes) dprintf(1, "bytes %s %lld\n", __func__, (long long)(bytes))

OWN_FRAME void small_and_brief() {
    for (int round = 0; round < 3000000; round++) free(last = malloc(40));
    TELL(3000000LL * 40);
}

OWN_FRAME void with_new() {
    for (int round = 0; round < 40000; round++) delete[] static_cast<char *>(last = new char[3000]);
    TELL(40000LL * 3000);
}

OWN_FRAME void aligned() {
    for (int round = 0; round < 10000; round++) {
        void *block;
        if (posix_memalign(&block, 64, 4096)) exit(1);
        free(last = block), free(last = aligned_alloc(256, 4096)), free(last = memalign(32, 4096));
    }
    TELL(30000LL * 4096);
}

OWN_FRAME void growing() {
    for (int round = 0; round < 3000; round++) free(last = reallocarray(realloc(calloc(100, 100), 12000), 100, 180));
    TELL(3000LL * 40000);
}

// The peak: 96 MB, on top of what has leaked.
OWN_FRAME void holding() {
    static void *blocks[96];
    for (auto &block : blocks) last = block = malloc(1000000);
    usleep(50000);
    for (auto block : blocks) free(block);
    TELL(96000000);
}

OWN_FRAME void leaking() {
    for (int round = 0; round < 30000; round++) last = malloc(2000); // The leak.
    TELL(30000LL * 2000);
}

OWN_FRAME void in_child() {
    for (int round = 0; round < 100000; round++) free(last = malloc(1000));
    TELL(100000LL * 1000);
}

// One thread allocates what another frees.
OWN_FRAME void handed_over(std::vector<void *> &blocks) {
    for (auto &block : blocks) block = malloc(500);
    TELL(blocks.size() * 500);
}

OWN_FRAME void on_another_stack() {
    for (int round = 0; round < 1000; round++) free(last = malloc(100000));
    TELL(1000LL * 100000);
}

static void known() {
    leaking(), holding(), small_and_brief(), with_new(), aligned(), growing();
    std::vector<void *> blocks(160000);
    std::thread(handed_over, std::ref(blocks)).join();
    for (auto block : blocks) free(block);
    if (fork() == 0) in_child(), usleep(50000), _exit(0);
    wait(nullptr);
    static char stack[1 << 16];
    ucontext_t home, away;
    getcontext(&away), away.uc_stack = {stack, 0, sizeof stack}, away.uc_link = &home;
    makecontext(&away, on_another_stack, 0), swapcontext(&home, &away);
    errno = EDOM;
    for (int round = 0; round < 1000; round++) free(last = malloc(70000));
    volatile size_t too_much = -1;
    if (errno != EDOM || malloc(too_much) || errno != ENOMEM) exit(2);
}

// About a million allocations a second, of 16 to 1024 bytes, with work between them.
static void steady(int count) {
    static void *live[1024];
    unsigned long value = 1;
    auto began = std::chrono::steady_clock::now();
    for (int round = 0; round < count; round++) {
        for (int step = 0; step < 560; step++) __asm__ volatile("" : "+r"(value = value * 6364136223846793005UL + 1));
        void *&block = live[value >> 54];
        free(block), block = malloc(16 + (value >> 32) % 1009);
    }
    dprintf(1, "seconds %f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
}

int main(int count, char **words) { count > 1 ? steady(atoi(words[1])) : known(); }
