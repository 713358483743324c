/* rlkit.h: the interface of an environment in C, or in a shared library of any language.
 *
 * Define rlkit_make, rlkit_reset and rlkit_step. The other functions are optional.
 *
 * rlkit makes many copies, and steps different copies at once on different threads. So keep all
 * that changes inside the copy, and none of it in a global or a static variable.
 */
#ifndef RLKIT_H
#define RLKIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RLKIT_VERSION 1
#define RLKIT_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* What rlkit_make is given, and fills in. It and its texts are gone once rlkit_make returns. */
typedef struct rlkit_setup rlkit_setup;
struct rlkit_setup {
    /* These read `env.kwargs.NAME`, and give `otherwise` if it is not set. rlkit refuses a value of
     * another type, and a name that you never ask for. True is 1, and false is 0. */
    double (*number)(rlkit_setup *setup, const char *name, double otherwise);
    int32_t (*integer)(rlkit_setup *setup, const char *name, int32_t otherwise);
    const char *(*text)(rlkit_setup *setup, const char *name, const char *otherwise);
    /* Copies a list of up to `capacity` numbers into `values`. Gives its length, or 0 if unset. */
    size_t (*numbers)(rlkit_setup *setup, const char *name, double *values, size_t capacity);

    /* Each call adds one entry to the action. They must be all discrete or all continuous. */
    void (*add_discrete_action)(rlkit_setup *setup, int32_t options);
    void (*add_continuous_action)(rlkit_setup *setup, float low, float high);
    /* Adds an entry to `metrics`, which `log.info` can then name. Gives its index: 0, 1, 2... */
    int32_t (*add_metric)(rlkit_setup *setup, const char *name);

    /* The folder that the run began in. Open data files from here, and a resume finds them too. */
    const char *working_folder;

    /* Set either the number of floats in an observation, or the three sides of an image. */
    int32_t observation_size;
    int32_t image_height, image_width, image_channels;
    /* rlkit truncates episodes at this length, unless it is 0. `env.kwargs` may override it. */
    int32_t max_episode_steps;
    /* The size of the picture that rlkit_render draws, and a video's steps per second. */
    int32_t frame_width, frame_height, frame_rate;
    /* Whether you fill in `mask`. */
    bool has_mask;

    /* To refuse the settings, write why here, as with snprintf. */
    char error[256];
};

/* What rlkit_reset and rlkit_step fill in. Before each call, rlkit sets all of it to zero, except
 * that the mask allows everything and the metrics are NaN. */
typedef struct rlkit_result {
    /* `observation_size` numbers, or else an image in `pixels`: by row, column and channel. */
    float *observation;
    uint8_t *pixels;
    /* Whether each option of each discrete action is allowed in the next step. */
    bool *mask;
    /* This step's value of each metric. One that stays NaN is not counted. */
    double *metrics;
    double reward;
    /* The episode is over, and nothing more can be earned. */
    bool terminated;
    /* The episode is only cut short, so the observation must be the real one. */
    bool truncated;

    /* To end the run as failed, write why here. */
    char error[256];
} rlkit_result;

/* Makes one copy. The other functions get the pointer that this returns. */
RLKIT_EXPORT void *rlkit_make(rlkit_setup *setup);

/* Begins an episode. Runs repeat only if all of its randomness comes from `seed`. */
RLKIT_EXPORT void rlkit_reset(void *env, uint64_t seed, rlkit_result *result);

/* `action` has a number for each entry: within its bounds, or an option counted from 0. */
RLKIT_EXPORT void rlkit_step(void *env, const float *action, rlkit_result *result);

/* Optional, and needed for an exact resume. rlkit_save points to `*size` bytes that hold all that
 * changes, which rlkit copies at once. Another process gets them in rlkit_restore, so they must
 * hold no pointers. They may be unaligned there. Return false if they do not fit. */
RLKIT_EXPORT const void *rlkit_save(void *env, size_t *size);
RLKIT_EXPORT bool rlkit_restore(void *env, const void *bytes, size_t size);

/* Optional. Draws `frame_height` rows of `frame_width` pixels: red, green and blue, from black. */
RLKIT_EXPORT void rlkit_render(void *env, uint8_t *rgb);

/* Optional. Called before each reset with the run's step and its total, for a curriculum. */
RLKIT_EXPORT void rlkit_progress(void *env, uint64_t step, uint64_t total);

/* Optional. Frees a copy. */
RLKIT_EXPORT void rlkit_close(void *env);

/* A library that does not include this header must export this function itself. */
RLKIT_EXPORT int32_t rlkit_version(void);
__attribute__((weak)) int32_t rlkit_version(void) { return RLKIT_VERSION; }

/* A random number from `low` up to `high`. Set `*state` to the seed in rlkit_reset. */
static inline double rlkit_uniform(uint64_t *state, double low, double high) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u; /* SplitMix64. */
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return low + (high - low) * ((double)((bits ^ bits >> 31) >> 11) / 9007199254740992.0);
}

#ifdef __cplusplus
}
#endif

#endif
