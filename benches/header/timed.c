/* Has policy.h act on each of many observations in turn. */
#include "policy.h"

void play(const float *observations, float *actions, long count) {
#ifdef HAS_STATE
    static policy_state state;
    policy_reset(&state);
#endif
    for (long i = 0; i < count; i++) {
        policy_act(
#ifdef HAS_STATE
            &state,
#endif
            observations + i * POLICY_OBSERVATION_SIZE, actions + i * POLICY_ACTION_SIZE);
    }
}
