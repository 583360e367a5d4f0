//! Ready-made stacks.
