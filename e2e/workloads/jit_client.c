// A virtual machine that reports its code through Intel's stock stub.
#include "emit.h"

#include <errno.h>
#include <jitprofiling.h>
#include <sys/wait.h>

// An offset is the end of its line's range.
static LineNumberInfo LINES[] = {{SECOND_LOOP, 10}, {CODE_SIZE, 20}};

static unsigned load(Code *code, char *name) {
    iJIT_Method_Load method = {iJIT_GetNewMethodID(), name, code, CODE_SIZE, 2, LINES, 0, "Toy", "/toy/main.hx"};
    iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED, &method);
    return method.method_id;
}

static void every_event(void) {
    Code *code = emit(), *other = emit();
    load(code, "first");
    enter_generated(code, "Toy::first", 300);
    unsigned id = load(code, "reused");
    iJIT_Method_Load update = {.method_id = id, .method_load_address = code, .method_size = CODE_SIZE};
    iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_UPDATE, &update);
    enter_generated(code, "Toy::reused", 150);

    iJIT_Method_Load_V2 outer = {iJIT_GetNewMethodID(), "outer", other, CODE_SIZE, 0, NULL, NULL, NULL, "toy-module"};
    iJIT_Method_Inline_Load inner = {iJIT_GetNewMethodID(), outer.method_id, "inner", other, SECOND_LOOP, 0, NULL, NULL, NULL};
    iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_INLINE_LOAD_FINISHED, &inner);
    iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED_V2, &outer);
    iJIT_NotifyEvent(iJVM_EVENT_TYPE_SHUTDOWN, NULL);
    if (fork() == 0) {
        enter_generated(other, "outer", 150);
        iJIT_Method_Load_V3 own = {iJIT_GetNewMethodID(), "childs_own", code, CODE_SIZE, 0, NULL, NULL, NULL, NULL, iJIT_CA_NATIVE};
        iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED_V3, &own);
        enter_generated(other, "outer", 150);
        enter_generated(code, "childs_own", 150);
        _exit(0);
    }
    wait(NULL);
    enter_generated(code, "Toy::reused", 100);
    iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_UNLOAD_START, &id);
    enter_generated(code, "[anonymous]", 200);
}

// Wrong pointers, sizes and kinds, then more than the agent has room for.
static void nonsense(void) {
    char *edge = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), name[4000] = {0};
    memset(edge, 'x', 4096), munmap(edge + 4096, 4096), memset(name, 'n', sizeof name - 1);
    void *wrong[] = {NULL, (void *)8, (void *)-1, edge + 4090, edge + 4096, name, (void *)1000000, (void *)0x7fffffff7fffffff};
    errno = EDOM;
    srand(1);
    for (int round = 0; round < 3000; round++) {
        void *fields[9] = {(void *)-1};
        for (int field = 1; field < 9; field++) fields[field] = wrong[rand() % 8];
        iJIT_NotifyEvent(rand() % 24, fields);
    }
    for (int round = 0; round < 40000; round++) load((Code *)(edge + round % 256 * CODE_SIZE), name);
    if (errno == EDOM) dprintf(1, "survived\n");
}

static void until_told(void) {
    Code *code = emit();
    load(code, "before");
    announce();
    while (!exists("later")) enter_generated(code, NULL, 5);
    Code *other = emit();
    load(other, "after");
    for (announce();;) enter_generated(code, NULL, 5), enter_generated(other, NULL, 5);
}

int main(int count, char **words) {
    if (count != 2 || iJIT_IsProfilingActive() != iJIT_SAMPLING_ON) return dprintf(1, "no collector\n"), 0;
    if (!strcmp(words[1], "events")) every_event();
    if (!strcmp(words[1], "nonsense")) nonsense();
    if (!strcmp(words[1], "server")) until_told();
    return 0;
}
