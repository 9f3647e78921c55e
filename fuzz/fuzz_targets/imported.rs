//! What the targets for other tools' traces share.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../engine/tests/common/mod.rs"]
mod common;

use memhook_engine::run::Run;

/// The file is refused, or gives consistent figures.
pub fn check(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    if let Ok(run) = Run::open(Some(file.path())) {
        common::replayed(&run).assert_consistent();
    }
}
