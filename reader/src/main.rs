use memhook_format::settings::READER_NOTE_NAME;

#[global_allocator]
static ALLOCATOR: memhook_reader::ExitOnExhaustion = memhook_reader::ExitOnExhaustion;

/// An ELF note by which a preloaded library knows not to record the reader.
#[repr(C, align(4))]
struct Note {
    name_bytes: u32,
    value_bytes: u32,
    kind: u32,
    name: [u8; 8],
}

#[used]
#[unsafe(link_section = ".note.memhook")]
static IS_READER: Note = Note { name_bytes: 8, value_bytes: 0, kind: 1, name: *READER_NOTE_NAME };

fn main() -> std::process::ExitCode {
    memhook_reader::give_back_large_blocks();
    memhook_reader::main()
}
