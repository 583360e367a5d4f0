//! The rate limit layer.
