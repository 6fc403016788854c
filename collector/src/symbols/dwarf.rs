//! Inlined frames, files and lines from DWARF: whole, shared through dwz, or split into `.dwo` and `.dwp` files.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use fathom_schemas::stored::Frame;
use gimli::{DwLang, DwarfPackage, EndianReader, LittleEndian, Reader as _, SectionId};

use super::declarations::Declarations;
use crate::binary::Binary;
use crate::cache::Cache;
use crate::sys::bytes::Bytes;

pub(super) type Reader = EndianReader<LittleEndian, Bytes>;

const MAX_INLINE_DEPTH: usize = 256;

pub struct Dwarf {
    context: addr2line::Context<Reader>,
    declarations: Declarations,
    package: Option<DwarfPackage<Reader>>,
    /// Where `.dwo` files are looked for, besides where they were compiled.
    folders: Vec<PathBuf>,
    is_split: bool,
    bytes: u64,
}

/// Reads the sections of one file, and adds up the memory that they and their parsed form will take.
struct Sections<'a> {
    file: &'a Binary,
    elf: object::File<'a>,
    bytes: u64,
}

impl<'a> Sections<'a> {
    fn of(file: &'a Binary) -> Result<Sections<'a>, Broken> {
        Ok(Sections {
            file,
            elf: file.elf().ok_or_else(|| Broken("it is no longer an ELF file".to_owned()))?,
            bytes: 0,
        })
    }

    fn load(&mut self, id: SectionId, name: Option<&str>) -> Result<Reader, Broken> {
        // These are large, and describe only variables, types and macros.
        let is_unused = matches!(
            id,
            SectionId::DebugLoc
                | SectionId::DebugLocLists
                | SectionId::DebugMacinfo
                | SectionId::DebugMacro
                | SectionId::DebugTypes
        );
        self.load_any(name.filter(|_| !is_unused))
    }

    fn load_any(&mut self, name: Option<&str>) -> Result<Reader, Broken> {
        let found = name.map(|name| self.file.section(&self.elf, name)).transpose().map_err(Broken)?;
        let bytes = found.flatten().unwrap_or_default();
        self.bytes += bytes.len() as u64 * if bytes.is_mapped() { 1 } else { 2 };
        Ok(Reader::new(bytes, LittleEndian))
    }
}

struct Broken(String);

impl From<gimli::Error> for Broken {
    fn from(cause: gimli::Error) -> Broken {
        Broken(format!("its debug information is broken ({cause})"))
    }
}

pub fn has_dwarf(file: &Binary) -> bool {
    use object::{Object, ObjectSection};
    let has = |elf: &object::File, name| elf.section_by_name(name).and_then(|section| section.file_range()).is_some();
    file.elf().is_some_and(|elf| has(&elf, ".debug_info") || has(&elf, ".zdebug_info"))
}

impl Dwarf {
    /// None if `file` has no DWARF. `path` is that of the binary which it describes.
    pub fn load(
        file: &Binary,
        shared: Option<&Binary>,
        path: &Path,
        search: &[String],
        cache: &Cache,
    ) -> Result<Option<Dwarf>, String> {
        let folders: Vec<PathBuf> =
            path.parent().map(Path::to_owned).into_iter().chain(search.iter().map(PathBuf::from)).collect();
        let parse = || -> Result<Dwarf, Broken> {
            let mut sections = Sections::of(file)?;
            let mut dwarf = gimli::Dwarf::load(|id| sections.load(id, Some(id.name())))?;
            if let Some(mut shared) = shared.map(Sections::of).transpose()? {
                dwarf.load_sup(|id| shared.load(id, Some(id.name())))?;
                sections.bytes += shared.bytes;
            }
            dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
            let is_split =
                sections.file.section(&sections.elf, ".debug_gnu_pubnames").is_ok_and(|found| found.is_some())
                    || dwarf.units().next()?.is_some_and(|unit| matches!(unit.type_(), gimli::UnitType::Skeleton(_)));
            let name = format!("{}.dwp", path.file_name().unwrap_or_default().to_string_lossy());
            let package = folders.iter().find_map(|folder| {
                let file = Binary::open(&folder.join(&name), cache).ok()?;
                let mut sections = Sections::of(&file).ok()?;
                // A package's index points into every section, so none may be left out.
                DwarfPackage::load(|id| sections.load_any(id.dwo_name()), Reader::new(Bytes::default(), LittleEndian))
                    .ok()
            });
            let context = addr2line::Context::from_dwarf(dwarf)?;
            Ok(Dwarf {
                context,
                declarations: Declarations::default(),
                package,
                folders,
                is_split,
                bytes: sections.bytes,
            })
        };
        has_dwarf(file).then(parse).transpose().map_err(|Broken(why)| why)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn is_split(&self) -> bool {
        self.is_split
    }

    /// The frames at `address`, innermost first, with raw names. What goes wrong is put into `problem`.
    pub fn frames(&self, address: u64, problem: &mut Option<String>) -> Vec<Frame> {
        self.try_frames(address, problem).unwrap_or_else(|Broken(why)| {
            *problem = Some(why);
            Vec::new()
        })
    }

    fn try_frames(&self, address: u64, problem: &mut Option<String>) -> Result<Vec<Frame>, Broken> {
        let mut lookup = self.context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(found) => break found?,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split_unit(&load).map_err(|Broken(why)| *problem = Some(why));
                    lookup = continuation.resume(unit.ok().map(Arc::new));
                }
            }
        };
        // The search for the frames has loaded the unit if it is a split one.
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = Vec::new();
        while let Some(frame) = found.next()?.filter(|_| frames.len() < MAX_INLINE_DEPTH) {
            let function = frame.function.as_ref().and_then(|function| function.raw_name().ok()).unwrap_or_default();
            let language = frame.function.as_ref().and_then(|function| function.language);
            let language = language.or_else(|| language_of(unit?)).and_then(language_name);
            let declared = unit.zip(frame.dw_die_offset).filter(|_| matches!(language, Some("c" | "c++")));
            let (defined_in, line) = declared.and_then(|(unit, entry)| self.declarations.scope(unit, entry)).unzip();
            frames.push(Frame {
                named: !function.is_empty(),
                function: function.into_owned(),
                file: frame.location.as_ref().and_then(|location| location.file).map(tidy),
                line: frame.location.as_ref().and_then(|location| location.line).filter(|&line| line > 0),
                language: language.map(str::to_owned),
                defined_in,
                defined_at: line.flatten().filter(|_| language == Some("c++")),
                ..Frame::default()
            });
        }
        Ok(frames)
    }

    /// GCC lists the flags after its own name. The others may hold paths and secrets.
    pub fn flags(&self, address: u64) -> Option<String> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let producer = unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_producer)?;
        let producer = unit.attr_string(producer).ok()?;
        let producer = producer.to_string_lossy().ok()?;
        let is_kept =
            |word: &&str| ["-O", "-m", "-f"].iter().any(|start| word.starts_with(start)) && !word.contains('/');
        Some(producer.split(' ').filter(is_kept).collect::<Vec<_>>().join(" ")).filter(|flags| !flags.is_empty())
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Reader>) -> Result<gimli::Dwarf<Reader>, Broken> {
        if let Some(unit) = self.package.as_ref().and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?) {
            return Ok(unit);
        }
        let path_in = |text: &Option<Reader>| {
            PathBuf::from(text.as_ref().and_then(|text| text.to_string_lossy().ok()).unwrap_or_default().into_owned())
        };
        let (name, compiled_in) = (path_in(&load.path), path_in(&load.comp_dir));
        let elsewhere = self
            .folders
            .iter()
            .flat_map(|folder| [folder.join(&name), folder.join(name.file_name().unwrap_or_default())]);
        let open = |path: PathBuf| {
            let file = Binary::open(&path, &Cache::default()).ok()?;
            let mut sections = Sections::of(&file).ok()?;
            let mut dwarf = gimli::Dwarf::load(|id| sections.load(id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&load.parent);
            let mut headers = dwarf.units();
            let is_wanted = |header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(load.dwo_id));
            std::iter::from_fn(|| headers.next().ok()?).any(is_wanted).then_some(dwarf)
        };
        let missing = || Broken(format!("its split debug file {} is missing or from another build", name.display()));
        std::iter::once(compiled_in.join(&name)).chain(elsewhere).find_map(open).ok_or_else(missing)
    }
}

/// Drops `.` and resolves `..`, so that one header has one name.
pub(super) fn tidy(path: &str) -> String {
    let mut tidy = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
            part => tidy.push(part),
        }
    }
    tidy.to_string_lossy().into_owned()
}

/// Of a split unit, `addr2line` looks only at the skeleton, which has none.
fn language_of(unit: gimli::UnitRef<Reader>) -> Option<DwLang> {
    match unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_language)? {
        gimli::AttributeValue::Language(language) => Some(language),
        _ => None,
    }
}

fn language_name(language: DwLang) -> Option<&'static str> {
    match language.static_string()?.strip_prefix("DW_LANG_")? {
        "Rust" => Some("rust"),
        "Go" => Some("go"),
        "Mips_Assembler" | "Assembly" => Some("asm"),
        name if name.starts_with("C_plus_plus") => Some("c++"),
        name if name.starts_with("Fortran") => Some("fortran"),
        name if name.trim_end_matches(|c: char| c.is_ascii_digit()) == "C" => Some("c"),
        _ => None,
    }
}
