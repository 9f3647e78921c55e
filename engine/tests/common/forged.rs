use memhook_engine::log::LogWriter;
use memhook_format::frame::{FrameHeader, FrameKind};
use memhook_format::header::Ending;
use memhook_format::note::Note;

/// A log whose checksums vouch for any bytes.
pub fn with_chunk(kind: FrameKind, payload: &[u8]) -> Vec<u8> {
    let writer =
        LogWriter::new(std::io::Cursor::new(Vec::new()), &Note::Process(Box::default())).unwrap();
    let frame = FrameHeader::new(kind, payload);
    [&writer.finish(Ending::Exit(0), None).unwrap().into_inner(), &frame.encode()[..], payload]
        .concat()
}
