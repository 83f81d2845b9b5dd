//! Tokens in, tokens out: forward pass, cache, scheduler, speculation and constraints.
