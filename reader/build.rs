//! Builds the libraries and hands them to the binary, compressed: `cargo install` installs nothing else.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Set to 0 where the libraries are shipped beside the binary anyway.
const EMBED: &str = "MEMHOOK_EMBED_LIBRARY";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    println!("cargo::rerun-if-env-changed={EMBED}");
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_wanted = variable("PROFILE") == "release" && env::var(EMBED).as_deref() != Ok("0");
    let built = is_wanted.then(|| build_libraries(&out));
    for name in ["libmemhook.so", "libmemhook_simulator.so"] {
        let compressed = built.as_ref().map(|folder| {
            let library = fs::read(folder.join(name)).expect("the library was built");
            zstd::encode_all(&library[..], 9).expect("compressing in memory")
        });
        let path = out.join(format!("{name}.zst"));
        fs::write(path, compressed.unwrap_or_default()).expect("writing to OUT_DIR");
    }
}

/// Gives the folder that they are in.
fn build_libraries(out: &std::path::Path) -> PathBuf {
    for source in ["../interceptor", "../format", "../simulator", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let (target, folder) = (variable("TARGET"), out.join("library"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args([
        "build",
        "--release",
        "--locked",
        "--manifest-path",
        "../Cargo.toml",
        "--package",
        "memhook-interceptor",
        "--package",
        "memhook-simulator",
        "--target",
        &target,
    ]);
    cargo
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().expect("running cargo").success(), "the libraries did not build");
    folder.join(target).join("release")
}
