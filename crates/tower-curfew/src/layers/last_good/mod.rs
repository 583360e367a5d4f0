//! The last good layer.
