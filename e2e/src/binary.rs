//! Finds the binary under test.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// `$FATHOM`, else the one that Cargo built in the same profile as this test.
pub fn fathom_binary() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        let in_target_folder = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("fathom");
        let path = std::env::var_os("FATHOM").map_or_else(in_target_folder, PathBuf::from);
        path.canonicalize().unwrap_or_else(|_| panic!("there is no {}. Run `cargo build` first", path.display()))
    });
    &FOUND
}

/// The stand-alone recorder: the one that `FATHOM_RECORD` names, or else the one beside `fathom`.
pub fn recorder_binary() -> PathBuf {
    std::env::var_os("FATHOM_RECORD").map_or_else(|| fathom_binary().with_file_name("fathom-record"), PathBuf::from)
}

/// The same binary where any user can run it. It is large, so one link or copy serves all tests.
pub(crate) fn public_binary() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        let original = fathom_binary();
        if original.ancestors().all(|path| fs::metadata(path).unwrap().mode() & 0o001 != 0) {
            return original.to_owned();
        }
        // One folder for each target folder, so that checkouts do not share a copy.
        let inode = fs::metadata(original.parent().unwrap()).unwrap().ino();
        let folder = std::env::temp_dir().join(format!("fathom-e2e-{inode}"));
        fs::create_dir_all(&folder).unwrap();
        assert_eq!(fs::symlink_metadata(&folder).unwrap().uid(), 0, "{} is another user's", folder.display());
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let public = folder.join("fathom");
        let temporary = folder.join(std::process::id().to_string());
        let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
        if modified(&public) < modified(original) {
            if fs::hard_link(original, &temporary).is_err() {
                fs::copy(original, &temporary).unwrap();
            }
            fs::rename(&temporary, &public).unwrap();
        }
        public
    });
    &FOUND
}
