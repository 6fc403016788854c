// Frames that no unwind table describes. `odd_frames markers|assembly|fibers|gmp` spends its time in one kind.
#include "spin.h"

#include <dlfcn.h>
#include <ucontext.h>

#define FOR_A_WHILE for (long long end = thread_ns() + 500000000; thread_ns() < end;)

// `bare` has no frame, `saving` uses the frame pointer for data, and `aligning` moves its stack to a page of its own.
void bare(long), saving(long), aligning(long), chasing(long, void *);
#ifdef __aarch64__
// Here `saving` uses the link register for data too.
__asm__(".text\n"
        ".globl bare; .type bare, %function; bare: 1: subs x0, x0, #1; b.ne 1b; ret; .size bare, . - bare\n"
        ".globl saving; .type saving, %function; saving: stp x29, x30, [sp, #-16]!; sub sp, sp, #80; mov x29, x0; mov x30, x0\n"
        "1: subs x29, x29, #1; b.ne 1b; add sp, sp, #80; ldp x29, x30, [sp], #16; ret; .size saving, . - saving\n"
        ".globl aligning; .type aligning, %function; aligning: str x19, [sp, #-16]!; mov x19, sp; sub x9, sp, #208; and sp, x9, #-4096\n"
        "1: subs x0, x0, #1; b.ne 1b; mov sp, x19; ldr x19, [sp], #16; ret; .size aligning, . - aligning\n"
        ".globl chasing; .type chasing, %function; chasing: str x29, [sp, #-16]!; mov x29, x1\n"
        "1: subs x0, x0, #1; b.ne 1b; ldr x29, [sp], #16; ret; .size chasing, . - chasing\n");
#else
__asm__(".text\n"
        ".globl bare; .type bare, @function; bare: 1: dec %rdi; jnz 1b; ret; .size bare, . - bare\n"
        ".globl saving; .type saving, @function; saving: push %rbp; push %rbx; sub $72, %rsp; mov %rdi, %rbp\n"
        "1: dec %rbp; jnz 1b; add $72, %rsp; pop %rbx; pop %rbp; ret; .size saving, . - saving\n"
        ".globl aligning; .type aligning, @function; aligning: push %rbx; mov %rsp, %rbx; sub $200, %rsp; and $-4096, %rsp\n"
        "1: dec %rdi; jnz 1b; mov %rbx, %rsp; pop %rbx; ret; .size aligning, . - aligning\n"
        ".globl chasing; .type chasing, @function; chasing: push %rbp; mov %rsi, %rbp\n"
        "1: dec %rdi; jnz 1b; pop %rbp; ret; .size chasing, . - chasing\n");
#endif

OWN_FRAME void calls_bare(void) { bare(300000); }
OWN_FRAME void calls_saving(void) { saving(300000); }
OWN_FRAME void calls_aligning(void) { aligning(300000); }

// The kernel follows the frame pointer into this list, whose values are those of its own markers for a change of context.
OWN_FRAME void markers(void) {
    static long list[3][2] = {{(long)list[1], -1}, {(long)list[2], -128}, {0, -512}};
    FOR_A_WHILE chasing(300000, list);
}

OWN_FRAME void in_fiber(void) { BURN(500); }
OWN_FRAME void fiber(void) { in_fiber(); }

// The compiler needs GMP, so it is there. Its inner loops are assembly without unwind tables.
OWN_FRAME void multiplies(void) {
    void *gmp = dlopen("libgmp.so.10", RTLD_NOW);
    void (*multiply)(long *, long *, long *, long) = dlsym(gmp, "__gmpn_mul_n");
    static long factor[2000], product[4000];
    for (int limb = 0; limb < 2000; limb++) factor[limb] = random();
    FOR_A_WHILE multiply(product, factor, factor + 1, 1999);
}

int main(int count, char **words) {
    if (!strcmp(words[1], "markers")) markers();
    if (!strcmp(words[1], "assembly")) FOR_A_WHILE calls_bare(), calls_saving(), calls_aligning();
    if (!strcmp(words[1], "gmp")) multiplies();
    if (!strcmp(words[1], "fibers")) {
        static char stack[1 << 16];
        ucontext_t home, away;
        getcontext(&away), away.uc_stack = (stack_t){stack, 0, sizeof stack}, away.uc_link = &home;
        makecontext(&away, fiber, 0), swapcontext(&home, &away);
    }
}
