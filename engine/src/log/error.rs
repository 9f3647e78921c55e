//! Why a log is refused.

use memhook_format::header::{HeaderError, VERSION};

/// Why a file cannot be read at all. Lesser damage is a warning.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("the file is empty; record the program again")]
    Empty,
    #[error("this is not a memhook log; give a .memhook file, or the folder that holds them")]
    Foreign,
    #[error("the file ends inside its header, so it was cut; copy it again")]
    Cut,
    #[error("the file's header is damaged; copy it again")]
    Damaged,
    #[error(
        "this log has format version {0}, and this memhook reads up to {VERSION}; upgrade memhook"
    )]
    Newer(u32),
    #[error(
        "its older events were given up for a checkpoint; give the whole folder, with its .checkpoint file"
    )]
    WithoutCheckpoint,
    #[error("the log holds {0}, which is beyond the reader's limit; it is probably damaged")]
    BeyondLimit(&'static str),
}

impl From<HeaderError> for LogError {
    fn from(error: HeaderError) -> Self {
        match error {
            HeaderError::Empty => Self::Empty,
            HeaderError::Foreign => Self::Foreign,
            HeaderError::Cut => Self::Cut,
            HeaderError::Damaged => Self::Damaged,
            HeaderError::Newer { version } => Self::Newer(version),
        }
    }
}
