//! What is standardised as training goes.

section! {
    /// The `normalize` keys.
    NormalizeConfig {
        /// Standardise observations by their running mean and variance.
        observations: bool = true,
        /// Keep numbers that have only ever been 0 or 1 within ±2, however rarely they change.
        flags: bool = false,
        /// Scale rewards by the running deviation of the discounted return.
        rewards: bool = true,
        /// The policy acts in units in which each continuous action's bounds are -1 and 1.
        actions: bool = true,
    }
}
