//! Stacks set from a file.
