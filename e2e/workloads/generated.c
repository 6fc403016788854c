// Runs generated code, and tells of it in the way that its argument says: `map`, `dump`, `gdb`, or not at all.
#include "emit.h"

#include <elf.h>
#include <fcntl.h>
#include <stdint.h>

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void write_dump(Code *code, const char *name) {
    static int file;
    if (!file) {
        char path[32];
        sprintf(path, "jit-%d.dump", getpid());
        file = open(path, O_CREAT | O_RDWR, 0600);
        struct { uint32_t words[6]; uint64_t time, flags; } header = {{0x4A695444, 1, 40, EM_X86_64, 0, getpid()}, now_ns(), 0};
        if (write(file, &header, sizeof header) < 0) exit(1);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    }
    struct __attribute__((packed)) { uint32_t id, size; uint64_t time, code, count, address; uint32_t line, discriminator; char file[8]; }
        lines = {2, sizeof lines, now_ns(), (uintptr_t)code, 1, (uintptr_t)code, 42, 0, "toy.lua"};
    struct __attribute__((packed)) { uint32_t id, size; uint64_t time; uint32_t pid, tid; uint64_t vma, address, length, index; char name[6]; unsigned char bytes[CODE_SIZE]; }
        load = {0, sizeof load, now_ns(), getpid(), getpid(), (uintptr_t)code, (uintptr_t)code, CODE_SIZE, now_ns(), "", ""};
    memcpy(load.name, name, 5), memcpy(load.bytes, TWO_LOOPS, CODE_SIZE);
    if (write(file, &lines, sizeof lines) < 0 || write(file, &load, sizeof load) < 0) exit(1);
}

struct entry { struct entry *next, *previous; const void *object; uint64_t size; };
struct { uint32_t version, action; struct entry *changed, *first; } __jit_debug_descriptor = {1, 0, NULL, NULL};

// A debugger is given an ELF file in memory, whose sections say where the code is.
static void list_for_gdb(Code *code) {
    static struct { Elf64_Ehdr header; Elf64_Shdr sections[4]; Elf64_Sym symbols[2]; char names[16]; } object = {
        {{0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, 1}, ET_REL, EM_X86_64, 1, 0, 0, 64, 0, 64, 0, 0, 64, 4, 3},
        {{0}, {7, SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, 0, 0, CODE_SIZE}, {0, SHT_SYMTAB, 0, 0, 320, 48, 3, 1, 8, 24}, {0, SHT_STRTAB, 0, 0, 368, 16}},
        {{0}, {1, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 1, 0, CODE_SIZE}},
        "\0early\0.text"};
    static struct entry entry = {NULL, NULL, &object, sizeof object};
    object.sections[1].sh_addr = (uintptr_t)code;
    __jit_debug_descriptor.first = &entry;
}

int main(int count, char **words) {
    const char *way = count > 1 ? words[1] : "";
    Code *code = emit();
    char map[32];
    sprintf(map, "/tmp/perf-%d.map", getpid());
    for (int use = 0; use < 2; use++) {
        const char *name = use && strcmp(way, "gdb") ? "later" : "early";
        if (!strcmp(way, "map")) dprintf(open(map, O_CREAT | O_WRONLY | O_APPEND, 0644), "%lx %x %s\n", (long)code, CODE_SIZE, name);
        if (!strcmp(way, "dump")) write_dump(code, name);
        if (!strcmp(way, "gdb")) list_for_gdb(code);
        enter_generated(code, name, 400);
        // A map has no times, so a profiler must have caught up before an address is used again.
        usleep(100000);
    }
    unlink(map);
    return 0;
}
