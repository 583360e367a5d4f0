//! Finding mistakes in a stack.
