/* An environment whose every number is known, and which goes wrong on request. */
#include <assert.h>
#include <rlkit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef PAY
#define PAY 1
#endif

typedef struct {
    int time, level;
} State;

typedef struct {
    char fault[32], gate[512];
    int at, steps, length, noisy, pixels;
    double pay, extra[2];
    State state;
} Probe;

/* The C library has a function of this name too. */
int step(int time) { return time + 1; }

void *rlkit_make(rlkit_setup *setup) {
    Probe *env = calloc(1, sizeof *env);
    snprintf(env->fault, sizeof env->fault, "%s", setup->text(setup, "fault", ""));
    snprintf(env->gate, sizeof env->gate, "%s/gate", setup->working_folder);
    env->at = setup->integer(setup, "at", 1);
    env->length = setup->integer(setup, "length", 4);
    env->noisy = setup->integer(setup, "noisy", false);
    env->pixels = setup->integer(setup, "pixels", false);
    env->pay = setup->number(setup, "pay", PAY);
    setup->numbers(setup, "extra", env->extra, 2);
    if (env->pixels) {
        setup->image_height = 36, setup->image_width = 40, setup->image_channels = 3;
    } else {
        setup->observation_size = 3;
    }
    if (setup->integer(setup, "continuous", false)) {
        setup->add_continuous_action(setup, 2, 3);
        setup->add_continuous_action(setup, -5, -4);
    } else {
        setup->add_discrete_action(setup, 2);
        setup->add_discrete_action(setup, 5);
        setup->has_mask = true;
    }
    setup->add_metric(setup, "time");
    setup->add_metric(setup, "odd");
    setup->add_metric(setup, "level");
    setup->max_episode_steps = 7;
    if (!strcmp(env->fault, "make")) abort();
    if (!strcmp(env->fault, "refuse")) snprintf(setup->error, sizeof setup->error, "no %d", 7);
    if (!strcmp(env->fault, "sizeless")) setup->observation_size = 0;
    if (!strcmp(env->fault, "mixed")) setup->add_continuous_action(setup, 0, 1);
    puts("made one");
    return env;
}

static void observe(const Probe *env, rlkit_result *result) {
    int time = env->state.time;
    if (env->pixels) {
        result->pixels[(2 * 40 + time) * 3 + 1] = 255;
    } else {
        result->observation[0] = (float)time;
        if (time % 2) result->observation[1] = 1;
        if (env->noisy) result->observation[2] = (float)(rand() % 100 + drand48());
    }
    /* Only one option of the second action is allowed. */
    if (result->mask && !env->pixels && !env->noisy && env->extra[1] >= 0) {
        for (int option = 0; option < 5; option++) result->mask[2 + option] = option == time % 5;
    }
}

void rlkit_progress(void *pointer, uint64_t now, uint64_t total) {
    Probe *env = pointer;
    if (now > 0 && now < total) env->state.level = 3;
}

void rlkit_reset(void *pointer, uint64_t seed, rlkit_result *result) {
    (void)seed;
    ((Probe *)pointer)->state.time = 0;
    observe(pointer, result);
}

static int endless(volatile int depth) {
    volatile char room[4096] = {(char)depth};
    return depth < 0 ? 0 : endless(depth + 1) + room[0];
}

static void go_wrong(Probe *env, rlkit_result *result) {
    FILE *gate = fopen(env->gate, "r");
    if (gate) {
        fclose(gate);
        return;
    }
    volatile int *volatile nowhere = NULL;
    if (!strcmp(env->fault, "null")) *nowhere = 1;
    if (!strcmp(env->fault, "stack")) endless(0);
    if (!strcmp(env->fault, "exit")) exit(0);
    assert(strcmp(env->fault, "assert"));
    if (!strcmp(env->fault, "overrun")) result->observation[3] = 0;
    if (!strcmp(env->fault, "error")) snprintf(result->error, sizeof result->error, "too hot");
}

void rlkit_step(void *pointer, const float *action, rlkit_result *result) {
    Probe *env = pointer;
    if (++env->steps == env->at) go_wrong(env, result);
    int time = env->state.time = step(env->state.time);
    observe(env, result);
    result->reward = env->pay * time + env->extra[0] + env->noisy * action[0];
    result->terminated = time == env->length;
    result->metrics[0] = time;
    if (time % 2) result->metrics[1] = time;
    result->metrics[2] = env->state.level;
}

#ifndef FORGETFUL
const void *rlkit_save(void *pointer, size_t *size) {
    *size = sizeof(State);
    return &((Probe *)pointer)->state;
}

bool rlkit_restore(void *pointer, const void *bytes, size_t size) {
    if (size != sizeof(State)) return false;
    memcpy(&((Probe *)pointer)->state, bytes, size);
    return true;
}
#endif
