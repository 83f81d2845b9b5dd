//! The operations that a device must run, and their fp32 reference.
