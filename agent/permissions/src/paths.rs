//! Where a path leads, also when its end does not exist yet.

use std::path::{Component, Path, PathBuf};

/// The kernel's own limit on links followed in one look-up.
const MAX_LINKS: u32 = 40;

/// Follows every symlink as the kernel would, dangling ones too: a write through one creates its target.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::from("/");
    let mut links_left = MAX_LINKS;
    extend(&mut resolved, path, &mut links_left);
    resolved
}

fn extend(resolved: &mut PathBuf, path: &Path, links_left: &mut u32) {
    for component in path.components() {
        match component {
            Component::RootDir => *resolved = PathBuf::from("/"),
            Component::ParentDir => drop(resolved.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::Normal(name) => {
                resolved.push(name);
                // Beyond PATH_MAX no look-up succeeds, and trying would take quadratic time.
                if *links_left > 0
                    && resolved.as_os_str().len() < libc::PATH_MAX as usize
                    && let Ok(target) = resolved.read_link()
                {
                    *links_left -= 1;
                    resolved.pop();
                    extend(resolved, &target, links_left);
                }
            }
        }
    }
}

/// The directory entry itself: a symlink at the end is not followed.
pub(crate) fn resolve_entry(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_encoded_bytes();
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if !bytes.ends_with(b"/") && !bytes.ends_with(b"/.") => {
            resolve(parent).join(name)
        }
        _ => resolve(path),
    }
}

/// Removes `.` and `..` without looking at the disk.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    extend(&mut normal, path, &mut 0);
    normal
}

/// The entries of a folder; none if it cannot be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

pub(crate) fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_before_dot_dot_and_when_dangling() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("deep")).unwrap();
        symlink("a/new", root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        assert_eq!(resolve(&root.join("deep/../x")), root.join("a/x"));
        assert_eq!(normalize(&root.join("deep/../x")), root.join("x"));
        assert_eq!(resolve(&root.join("dangling")), root.join("a/new"));
        assert_eq!(resolve(&root.join("loop")), root.join("loop"));
        assert_eq!(resolve_entry(&root.join("deep")), root.join("deep"));
        assert_eq!(resolve_entry(&root.join("deep/")), root.join("a/b"));
    }
}
