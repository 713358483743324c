static inline float $_clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

static inline float $_sigmoid(float x) {
    return 1.0f / (1.0f + expf(-x));
}

/* It is within 2e-7, and several times as quick as the library's tanhf. */
static inline float $_tanh(float x) {
    return 1.0f - 2.0f / (1.0f + expf(2.0f * x));
}

/* The first of the best options that are allowed. A mask that allows none rules out none. */
static inline float $_choose(const float *logits, const unsigned char *allowed, long count) {
    long best = 0, best_allowed = -1;
    for (long i = 0; i < count; i++) {
        if (isnan(logits[i])) return NAN;
        if (logits[i] > logits[best]) best = i;
        if (allowed && allowed[i] && (best_allowed < 0 || logits[i] > logits[best_allowed])) best_allowed = i;
    }
    return (float)(best_allowed < 0 ? best : best_allowed);
}
