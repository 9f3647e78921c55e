//! Reads what a library exports, and writes a facade that exports the same.

use super::layout;
use object::build::elf::{
    Builder, Dynamic, SectionData, SectionId, VersionData, VersionDef, VersionId,
};
use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, elf};
use std::collections::HashMap;
use std::error::Error;

/// The largest page that Linux uses on either processor.
const PAGE_BYTES: u64 = 64 << 10;
const MACHINE: elf::Machine =
    if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };

pub struct Interface {
    pub soname: String,
    /// Each with its version, if it has one.
    pub functions: Vec<(String, Option<String>)>,
}

impl Interface {
    /// `None` for a file that this process could not load anyway, and for a facade.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let file: ElfFile64 = ElfFile64::parse(bytes).ok()?;
        let (endian, sections, symbols) =
            (file.endian(), file.elf_section_table(), file.elf_dynamic_symbol_table());
        (file.elf_header().e_machine.get(endian) == MACHINE).then_some(())?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let dynamic = sections.dynamic_table(endian, bytes).ok()?;
        let soname = dynamic.iter().find(|entry| entry.tag == elf::DT_SONAME)?;
        let versions = sections.versions(endian, bytes).ok()?.unwrap_or_default();
        let mut functions = Vec::new();
        for (index, symbol) in symbols.enumerate().filter(|(_, it)| !it.is_undefined(endian)) {
            let name = symbols.symbol_name(endian, symbol).ok()?;
            (name != layout::TABLE_SYMBOL.to_bytes()).then_some(())?;
            if symbol.st_type() == elf::STT_FUNC && name.len() <= layout::MAX_NAME_BYTES {
                let version = versions.version(versions.version_index(endian, index).index());
                functions.push((text(name), version.ok()?.map(|it| text(it.name()))));
            }
        }
        Some(Self { soname: text(dynamic.string(soname).ok()?), functions })
    }

    /// `code_path` is the library that serves the functions.
    pub fn facade(&self, code_path: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
        let mut builder = Builder::new(Endianness::Little, true);
        (builder.header.e_type, builder.header.e_machine) = (elf::ET_DYN, MACHINE);
        (builder.header.e_phoff, builder.load_align) = (builder.file_header_size(), PAGE_BYTES);
        builder.hash_bucket_count = self.functions.len() as u32 + 1;
        let count = self.functions.len();
        let has_versions = self.functions.iter().any(|(_, version)| version.is_some());

        let mut add = |name: &'static str, sh_type, sh_flags, data| {
            let section = builder.sections.add();
            (section.name, section.sh_type, section.sh_flags) = (name.into(), sh_type, sh_flags);
            (section.sh_addralign, section.data) = (16, data);
            section.id()
        };
        let zeros = |bytes: usize| SectionData::Data(vec![0; bytes].into());
        let (read, write) = (elf::SHF_ALLOC, elf::SHF_ALLOC | elf::SHF_WRITE);
        let mut fixed = vec![
            add(".hash", elf::SHT_HASH, read, SectionData::Hash),
            add(".dynsym", elf::SHT_DYNSYM, read, SectionData::DynamicSymbol),
            add(".dynstr", elf::SHT_STRTAB, read, SectionData::DynamicString),
        ];
        if has_versions {
            fixed.push(add(".gnu.version", elf::SHT_GNU_VERSYM, read, SectionData::GnuVersym));
            fixed.push(add(".gnu.version_d", elf::SHT_GNU_VERDEF, read, SectionData::GnuVerdef));
        }
        let stubs = zeros(count * layout::STUB_BYTES);
        let stubs = add(".text", elf::SHT_PROGBITS, read | elf::SHF_EXECINSTR, stubs);
        let entries = SectionData::Dynamic(self.dynamic_entries(code_path, has_versions));
        let dynamic = add(".dynamic", elf::SHT_DYNAMIC, write, entries);
        let table =
            add(".data", elf::SHT_PROGBITS, write, zeros((layout::FIRST_TARGET + count) * 8));
        add(".shstrtab", elf::SHT_STRTAB, Default::default(), SectionData::SectionString);
        fixed.push(stubs);

        self.add_symbols(&mut builder, stubs, table);
        builder.set_section_sizes();
        add_segments(&mut builder, &fixed, dynamic, table);
        let [stubs_address, table_address] =
            [stubs, table].map(|id| builder.sections.get(id).sh_addr);
        for symbol in &mut builder.dynamic_symbols {
            symbol.st_value +=
                if symbol.section == Some(stubs) { stubs_address } else { table_address };
        }
        let (code, words) = self.contents((table_address - stubs_address) as usize);
        builder.sections.get_mut(stubs).data = SectionData::Data(code.into());
        builder.sections.get_mut(table).data = SectionData::Data(words.into());
        let mut bytes = Vec::new();
        builder.write(&mut bytes)?;
        Ok(bytes)
    }

    fn dynamic_entries(&self, code_path: &[u8], has_versions: bool) -> Vec<Dynamic<'static>> {
        let mut entries = vec![
            Dynamic::String { tag: elf::DT_NEEDED, val: code_path.to_vec().into() },
            Dynamic::String { tag: elf::DT_SONAME, val: self.soname.as_bytes().to_vec().into() },
            // The ledger is written at exit, even if a client has closed the library before.
            Dynamic::Integer { tag: elf::DT_FLAGS_1, val: elf::DF_1_NODELETE.0 },
            Dynamic::Integer {
                tag: elf::DT_SYMENT,
                val: size_of::<elf::Sym64<Endianness>>() as u64,
            },
        ];
        let of_symbols = [elf::DT_HASH, elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_STRSZ];
        let of_versions = [elf::DT_VERSYM, elf::DT_VERDEF, elf::DT_VERDEFNUM];
        let tags = of_symbols.into_iter().chain(of_versions.into_iter().filter(|_| has_versions));
        entries.extend(tags.map(|tag| Dynamic::Auto { tag }));
        entries
    }

    /// Their values count from the start of their sections.
    fn add_symbols<'a>(&'a self, builder: &mut Builder<'a>, stubs: SectionId, table: SectionId) {
        let mut versions = HashMap::new();
        for (index, (name, version)) in self.functions.iter().enumerate() {
            let version = version.as_deref().map_or(VersionId::global(), |version| {
                builder.version_base = Some(self.soname.as_str().into());
                let definition =
                    VersionDef { names: vec![version.into()], flags: Default::default() };
                *versions
                    .entry(version)
                    .or_insert_with(|| builder.versions.add(VersionData::Def(definition)))
            });
            let symbol = builder.dynamic_symbols.add();
            (symbol.name, symbol.section, symbol.version) =
                (name.as_str().into(), Some(stubs), version);
            symbol.st_value = (index * layout::STUB_BYTES) as u64;
            symbol.st_size = layout::NAME_OFFSET as u64;
            symbol.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
        }
        let symbol = builder.dynamic_symbols.add();
        (symbol.name, symbol.section) = (layout::TABLE_SYMBOL.to_bytes().into(), Some(table));
        symbol.version = VersionId::global();
        symbol.set_st_info(elf::STB_GLOBAL, elf::STT_OBJECT);
    }

    /// The stubs and the table, which starts `distance` bytes after them.
    fn contents(&self, distance: usize) -> (Vec<u8>, Vec<u8>) {
        let stubs = self.functions.iter().enumerate().flat_map(|(index, (name, _))| {
            let to_word = |word: usize| (distance + word * 8 - index * layout::STUB_BYTES) as u32;
            layout::stub(name, to_word(layout::FIRST_TARGET + index), to_word(layout::MISSING))
        });
        let mut words = vec![0; layout::FIRST_TARGET + self.functions.len()];
        (words[layout::COUNT], words[layout::DISTANCE_TO_STUBS]) = (self.functions.len(), distance);
        (stubs.collect(), words.into_iter().flat_map(usize::to_le_bytes).collect())
    }
}

fn add_segments(builder: &mut Builder, fixed: &[SectionId], dynamic: SectionId, table: SectionId) {
    const SEGMENT_COUNT: usize = 4;
    let headers_bytes = builder.file_header_size()
        + (SEGMENT_COUNT * size_of::<elf::ProgramHeader64<Endianness>>()) as u64;
    let code = builder.segments.add_load_segment(elf::PF_R | elf::PF_X, PAGE_BYTES);
    (code.p_filesz, code.p_memsz) = (headers_bytes, headers_bytes);
    fixed.iter().for_each(|&id| code.append_section(builder.sections.get_mut(id)));
    let data = builder.segments.add_load_segment(elf::PF_R | elf::PF_W, PAGE_BYTES);
    [dynamic, table].into_iter().for_each(|id| data.append_section(builder.sections.get_mut(id)));
    let mut add = |p_type| {
        let segment = builder.segments.add();
        (segment.p_type, segment.p_flags, segment.p_align) = (p_type, elf::PF_R | elf::PF_W, 8);
        segment.id()
    };
    // Without this one, the loader would make the program's stacks executable.
    add(elf::PT_GNU_STACK);
    let segment = add(elf::PT_DYNAMIC);
    builder.segments.get_mut(segment).append_section(builder.sections.get_mut(dynamic));
}
