//! Fault injection and scripted services.
