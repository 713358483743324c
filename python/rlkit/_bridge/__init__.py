"""Steps a batch of Gymnasium environments for rlkit. The other end is src/env/gym/."""
