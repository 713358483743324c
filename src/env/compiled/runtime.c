/* Linked into every environment that rlkit compiles, to fit the C library to a run. */
#include <rlkit.h>
#include <stdio.h>
#include <time.h>

/* What is printed just before a crash must not stay in a buffer. */
__attribute__((constructor)) static void print_by_lines(void) { setvbuf(stdout, NULL, _IOLBF, 0); }

/* rlkit sets this. It gives null on a thread of the environment's own. */
RLKIT_EXPORT uint64_t *(*rlkit_random_state)(void);

static uint64_t *state(void) {
    static _Thread_local uint64_t of_this_thread;
    uint64_t *of_the_copy = rlkit_random_state ? rlkit_random_state() : NULL;
    return of_the_copy ? of_the_copy : &of_this_thread;
}

/* The C library's generators are shared by all threads, and lost on a resume. These draw from the
 * copy that is being called. */
#define STAND_IN __attribute__((weak, visibility("hidden")))

STAND_IN double drand48(void) { return rlkit_uniform(state(), 0, 1); }
STAND_IN int rand(void) { return (int)rlkit_uniform(state(), 0, 2147483648.0); }
STAND_IN long random(void) { return (long)rlkit_uniform(state(), 0, 2147483648.0); }
STAND_IN long lrand48(void) { return (long)rlkit_uniform(state(), 0, 2147483648.0); }

/* `srand(time(NULL))` asks for fresh numbers, which a copy has already, and in a way that repeats. */
STAND_IN void srand(unsigned seed) {
    if ((unsigned)time(NULL) - seed > 1) *state() = seed;
}
STAND_IN void srandom(unsigned seed) { srand(seed); }
STAND_IN void srand48(long seed) { srand((unsigned)seed); }
