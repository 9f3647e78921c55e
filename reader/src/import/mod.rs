//! Traces of other tools, as logs.
