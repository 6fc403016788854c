//! Finds the binary under test.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// `$FATHOM`, else the one that Cargo built in the same profile as this test.
pub fn fathom_binary() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        let beside = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("fathom");
        let path = std::env::var_os("FATHOM").map_or_else(beside, PathBuf::from);
        path.canonicalize().unwrap_or_else(|_| panic!("there is no {}. Run `cargo build` first", path.display()))
    });
    &FOUND
}

/// The same binary where any user can run it. It is large, so one link or copy serves all tests.
pub(crate) fn public_binary() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        let original = fathom_binary();
        if original.ancestors().all(|step| fs::metadata(step).unwrap().mode() & 0o001 != 0) {
            return original.to_owned();
        }
        let checkout = fs::metadata(original.parent().unwrap()).unwrap().ino();
        let folder = std::env::temp_dir().join(format!("fathom-e2e-{checkout}"));
        fs::create_dir_all(&folder).unwrap();
        assert_eq!(fs::symlink_metadata(&folder).unwrap().uid(), 0, "{} is another user's", folder.display());
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let (public, draft) = (folder.join("fathom"), folder.join(std::process::id().to_string()));
        let modified = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
        if modified(&public) < modified(original) {
            fs::hard_link(original, &draft).or_else(|_| fs::copy(original, &draft).map(drop)).unwrap();
            fs::rename(&draft, &public).unwrap();
        }
        public
    });
    &FOUND
}
