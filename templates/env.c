/* Walk to the goal on a square grid, in as few steps as possible.
 *
 * `rlkit env header` prints rlkit.h, which describes all that an environment can do. */
#include <rlkit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int MOVES[4][2] = {{0, 1}, {1, 0}, {0, -1}, {-1, 0}};

/* All that changes. It is saved as bytes, so it must hold no pointers. */
typedef struct {
    uint64_t random;
    int x, y, goal_x, goal_y;
} State;

/* One copy of the environment. Many are stepped at once, so use no global variables. */
typedef struct {
    int size;
    State state;
} Env;

void *rlkit_make(rlkit_setup *setup) {
    Env *env = calloc(1, sizeof *env);
    env->size = setup->integer(setup, "size", 5); /* env.kwargs.size */
    if (env->size < 2) snprintf(setup->error, sizeof setup->error, "`size` must be 2 or more");

    setup->observation_size = 4;
    setup->add_discrete_action(setup, 4); /* Or add_continuous_action(setup, low, high). */
    setup->add_metric(setup, "is_success");
    setup->max_episode_steps = 50;
    return env;
}

static void observe(const State *state, float *observation) {
    observation[0] = (float)state->x;
    observation[1] = (float)state->y;
    observation[2] = (float)state->goal_x;
    observation[3] = (float)state->goal_y;
}

static bool is_at_goal(const State *state) {
    return state->x == state->goal_x && state->y == state->goal_y;
}

void rlkit_reset(void *pointer, uint64_t seed, rlkit_result *result) {
    Env *env = pointer;
    State *state = &env->state;
    state->random = seed;
    do {
        state->x = (int)rlkit_uniform(&state->random, 0, env->size);
        state->y = (int)rlkit_uniform(&state->random, 0, env->size);
        state->goal_x = (int)rlkit_uniform(&state->random, 0, env->size);
        state->goal_y = (int)rlkit_uniform(&state->random, 0, env->size);
    } while (is_at_goal(state));
    observe(state, result->observation);
}

void rlkit_step(void *pointer, const float *action, rlkit_result *result) {
    Env *env = pointer;
    State *state = &env->state;
    const int *move = MOVES[(int)action[0]];
    int x = state->x + move[0], y = state->y + move[1];
    if (x >= 0 && x < env->size && y >= 0 && y < env->size) {
        state->x = x;
        state->y = y;
    }
    observe(state, result->observation);
    result->reward = -1;
    result->terminated = is_at_goal(state);
    result->metrics[0] = result->terminated; /* log.info.is_success=last puts it in the log. */
}

/* These two let a stopped run go on exactly. */
const void *rlkit_save(void *pointer, size_t *size) {
    *size = sizeof(State);
    return &((Env *)pointer)->state;
}

bool rlkit_restore(void *pointer, const void *bytes, size_t size) {
    if (size != sizeof(State)) return false;
    memcpy(&((Env *)pointer)->state, bytes, size);
    return true;
}

void rlkit_close(void *pointer) { free(pointer); }
