//! Finds the units of split DWARF, in a `.dwp` package or in `.dwo` files.

use std::path::{Path, PathBuf};

use addr2line::SplitDwarfLoad;
use gimli::{DwarfPackage, Reader as _};

use super::sections::{SectionLoader, empty_section};
use super::{DwarfError, Reader};
use crate::{Binary, BinaryCache};

pub struct SplitUnits {
    package: Option<DwarfPackage<Reader>>,
    /// Where `.dwo` files are looked for, besides where they were compiled.
    folders: Vec<PathBuf>,
}

impl SplitUnits {
    pub fn new(binary_path: &Path, search_folders: &[String], cache: &BinaryCache) -> SplitUnits {
        let own_folder = binary_path.parent().map(Path::to_owned);
        let folders: Vec<PathBuf> = own_folder.into_iter().chain(search_folders.iter().map(PathBuf::from)).collect();
        let package_name = format!("{}.dwp", binary_path.file_name().unwrap_or_default().to_string_lossy());
        let package = folders.iter().find_map(|folder| open_package(&folder.join(&package_name), cache));
        SplitUnits { package, folders }
    }

    pub fn load(&self, request: &SplitDwarfLoad<Reader>) -> Result<gimli::Dwarf<Reader>, DwarfError> {
        if let Some(package) = &self.package
            && let Ok(Some(unit)) = package.find_cu(request.dwo_id, &request.parent)
        {
            return Ok(unit);
        }
        let name = to_path(request.path.as_ref());
        let mut candidates = vec![to_path(request.comp_dir.as_ref()).join(&name)];
        for folder in &self.folders {
            candidates.push(folder.join(&name));
            candidates.push(folder.join(name.file_name().unwrap_or_default()));
        }
        candidates.iter().find_map(|path| open_dwo(path, request)).ok_or_else(|| {
            DwarfError(format!("its split debug file {} is missing or from another build", name.display()))
        })
    }
}

fn to_path(text: Option<&Reader>) -> PathBuf {
    let text = text.and_then(|text| text.to_string_lossy().ok());
    PathBuf::from(text.unwrap_or_default().into_owned())
}

fn open_package(path: &Path, cache: &BinaryCache) -> Option<DwarfPackage<Reader>> {
    let file = Binary::open(path, cache).ok()?;
    let mut sections = SectionLoader::new(&file).ok()?;
    // A package's index points into every section, so none may be left out.
    DwarfPackage::load(|id| sections.load(id.dwo_name()), empty_section()).ok()
}

/// Opens a `.dwo` file. None unless it has the very unit that is requested.
fn open_dwo(path: &Path, request: &SplitDwarfLoad<Reader>) -> Option<gimli::Dwarf<Reader>> {
    let file = Binary::open(path, &BinaryCache::default()).ok()?;
    let mut sections = SectionLoader::new(&file).ok()?;
    let mut dwarf = gimli::Dwarf::load(|id| sections.load_if_needed(id, id.dwo_name())).ok()?;
    dwarf.make_dwo(&request.parent);
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(request.dwo_id)) {
            return Some(dwarf);
        }
    }
    None
}
