//! The mgpu dialect: op table, verifier, builder and diagnostics.
