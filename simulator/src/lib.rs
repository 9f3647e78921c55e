//! The simulated GPU: stand-ins for NVIDIA's libraries, on which unmodified programs run.
//!
//! This one file plays every part. Named in `LD_AUDIT`, it answers the loader's search for one of
//! NVIDIA's libraries with a facade that has the same name and exports. Behind each facade is a copy
//! of this file, which serves that library's functions.

#![deny(unsafe_code)]

mod addresses;
mod driver;
mod facade;
mod handles;
mod libraries;
mod machine;
mod notes;
#[allow(unsafe_code)]
mod raw;
mod runtime;
mod shared_state;
mod status;
