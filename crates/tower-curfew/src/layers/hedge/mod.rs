//! The hedge layer.
