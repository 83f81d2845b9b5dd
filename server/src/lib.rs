//! The HTTP APIs, their client, and the socket that lends the model.
