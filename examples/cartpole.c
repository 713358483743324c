/* Gymnasium's CartPole-v1 as an environment in C. To train on it and watch it:
 *
 *     rlkit train --env examples/cartpole.c log.info.tilt=mean steps=1e5
 *     rlkit eval latest --episodes 1 --video cartpole.gif
 */
#include <math.h>
#include <rlkit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double POLE_MASS = 0.1, TOTAL_MASS = 1.1, FORCE = 10, DT = 0.02;
static const double TRACK_END = 2.4, MAX_ANGLE = 12 * 3.14159265358979323846 / 180;
enum { WIDTH = 480, HEIGHT = 200, PIXELS_PER_METRE = 90, GROUND = 160 };

typedef struct {
    double position, velocity, angle, spin;
} State;

typedef struct {
    double gravity, half_length;
    int tilt_metric;
    State state;
} CartPole;

void *rlkit_make(rlkit_setup *setup) {
    CartPole *env = calloc(1, sizeof *env);
    env->gravity = setup->number(setup, "gravity", 9.8);
    env->half_length = setup->number(setup, "length", 0.5);
    if (env->half_length <= 0) {
        snprintf(setup->error, sizeof setup->error, "`length` is %g, but must be above 0",
                 env->half_length);
    }
    env->tilt_metric = setup->add_metric(setup, "tilt");
    setup->observation_size = 4;
    setup->add_discrete_action(setup, 2); /* Push left, or push right. */
    setup->max_episode_steps = 500;
    setup->frame_width = WIDTH;
    setup->frame_height = HEIGHT;
    setup->frame_rate = 50;
    return env;
}

static void observe(const State *state, float *observation) {
    observation[0] = (float)state->position;
    observation[1] = (float)state->velocity;
    observation[2] = (float)state->angle;
    observation[3] = (float)state->spin;
}

void rlkit_reset(void *pointer, uint64_t seed, rlkit_result *result) {
    State *state = &((CartPole *)pointer)->state;
    state->position = rlkit_uniform(&seed, -0.05, 0.05);
    state->velocity = rlkit_uniform(&seed, -0.05, 0.05);
    state->angle = rlkit_uniform(&seed, -0.05, 0.05);
    state->spin = rlkit_uniform(&seed, -0.05, 0.05);
    observe(state, result->observation);
}

void rlkit_step(void *pointer, const float *action, rlkit_result *result) {
    CartPole *env = pointer;
    State *state = &env->state;
    double sine = sin(state->angle), cosine = cos(state->angle);
    double moment = POLE_MASS * env->half_length, force = action[0] == 1 ? FORCE : -FORCE;
    double push = (force + moment * state->spin * state->spin * sine) / TOTAL_MASS;
    double inertia = env->half_length * (4.0 / 3 - POLE_MASS * cosine * cosine / TOTAL_MASS);
    double spin_rate = (env->gravity * sine - cosine * push) / inertia;

    state->position += DT * state->velocity;
    state->velocity += DT * (push - moment * spin_rate * cosine / TOTAL_MASS);
    state->angle += DT * state->spin;
    state->spin += DT * spin_rate;

    observe(state, result->observation);
    result->reward = 1;
    result->terminated = fabs(state->position) > TRACK_END || fabs(state->angle) > MAX_ANGLE;
    result->metrics[env->tilt_metric] = fabs(state->angle);
}

const void *rlkit_save(void *pointer, size_t *size) {
    *size = sizeof(State);
    return &((CartPole *)pointer)->state;
}

bool rlkit_restore(void *pointer, const void *bytes, size_t size) {
    if (size != sizeof(State)) return false;
    memcpy(&((CartPole *)pointer)->state, bytes, size);
    return true;
}

void rlkit_render(void *pointer, uint8_t *rgb) {
    static const uint8_t SKY[] = {255, 255, 255}, TRACK[] = {200, 204, 210};
    static const uint8_t CART[] = {0, 114, 178}, POLE[] = {230, 159, 0};
    const CartPole *env = pointer;
    double sine = sin(env->state.angle), cosine = cos(env->state.angle);
    for (int row = 0; row < HEIGHT; row++) {
        for (int column = 0; column < WIDTH; column++) {
            /* In metres from the middle of the cart. */
            double x = (column - WIDTH / 2.0) / PIXELS_PER_METRE - env->state.position;
            double y = (double)(GROUND - row) / PIXELS_PER_METRE;
            double along = x * sine + y * cosine, across = x * cosine - y * sine;
            const uint8_t *colour = row == GROUND ? TRACK : SKY;
            if (fabs(x) < 0.25 && fabs(y) < 0.12) colour = CART;
            if (fabs(across) < 0.04 && along > 0 && along < 2 * env->half_length) colour = POLE;
            memcpy(rgb + 3 * (row * WIDTH + column), colour, 3);
        }
    }
}

void rlkit_close(void *pointer) { free(pointer); }
