/* A whole program for QEMU's MPS2 boards. It exits with 0 if policy.h passes its test vectors. */
#include "policy.h"

/* Semihosting's SYS_EXIT. QEMU exits with 0 only for the reason "application exit". */
static void leave(int has_failed) {
    register unsigned long call __asm__("r0") = 0x18;
    register unsigned long reason __asm__("r1") = has_failed ? 0x20023 : 0x20026;
    __asm__ volatile("bkpt 0xab" : : "r"(call), "r"(reason));
}

static void fault(void) { leave(1); }

void start(void) {
    int (*volatile test)(void) = policy_self_test;
#ifdef __ARM_FP
    *(volatile unsigned long *)0xE000ED88 |= 0xFUL << 20; /* Turns the FPU on. */
#endif
    leave(test());
}

/* The top of the stack, and the handlers of a reset, an NMI and a hard fault. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, start, fault, fault};
