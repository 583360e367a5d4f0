//! The propagate layer.
