//! Builds the library and hands it to the binary, compressed: `cargo install` installs nothing else.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Set to 0 where the library is shipped beside the binary anyway.
const EMBED: &str = "MEMHOOK_EMBED_LIBRARY";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    println!("cargo::rerun-if-env-changed={EMBED}");
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_wanted = variable("PROFILE") == "release" && env::var(EMBED).as_deref() != Ok("0");
    let library = if is_wanted {
        zstd::encode_all(&build_library(&out)[..], 9).expect("compressing in memory")
    } else {
        Vec::new()
    };
    fs::write(out.join("libmemhook.so.zst"), library).expect("writing to OUT_DIR");
}

fn build_library(out: &std::path::Path) -> Vec<u8> {
    for source in ["../interceptor", "../format", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let (target, folder) = (variable("TARGET"), out.join("library"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args([
        "build",
        "--release",
        "--locked",
        "--manifest-path",
        "../interceptor/Cargo.toml",
        "--target",
        &target,
    ]);
    cargo
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().expect("running cargo").success(), "libmemhook.so did not build");
    fs::read(folder.join(target).join("release/libmemhook.so")).expect("the library was built")
}
