// One step, in which the last of three options pays the prize.
#include <rlkit.h>

#include <iostream>

void *rlkit_make(rlkit_setup *setup) {
    std::cout << "this is no JSON" << std::endl;
    setup->observation_size = 1;
    setup->add_discrete_action(setup, 3);
    return new double(setup->number(setup, "prize", 1));
}

void rlkit_reset(void *, uint64_t, rlkit_result *) {}

void rlkit_step(void *env, const float *action, rlkit_result *result) {
    result->reward = action[0] == 2 ? *static_cast<double *>(env) : 0;
    result->terminated = true;
}

void rlkit_close(void *env) { delete static_cast<double *>(env); }
