//! Sizes a model from its configuration and its headers.
