//! The folder of the segments that checkpoints name.

use std::path::{Path, PathBuf};

use super::format::Unusable;
use crate::replay::Segment;
use crate::{Error, Result, files};

/// checkpoints/segments/.
pub(super) struct Segments(PathBuf);

impl Segments {
    pub fn beside(checkpoints: &Path) -> Self {
        Self(checkpoints.join("segments"))
    }

    pub fn read(&self, name: &str) -> Result<Segment, Unusable> {
        let path = self.0.join(name);
        let flawed = |what| Unusable::Damaged(format!("its segment {} {what}", path.display()));
        match std::fs::read(&path).map(|bytes| Segment::new(bytes[..].into())) {
            Ok(segment) if segment.name() == name => Ok(segment),
            Ok(_) => Err(flawed("does not match its checksum")),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(flawed("is missing")),
            Err(error) => Err(Unusable::Refused(Error::reading(&path, error))),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// They are on the disk for good when this returns.
    pub fn write(&self, segments: &[&Segment]) -> Result<()> {
        if !segments.is_empty() {
            files::create_subfolder(files::folder_of(&self.0))?;
            files::create_subfolder(&self.0)?;
            for segment in segments {
                let path = self.0.join(segment.name());
                files::write_in_folder(&path, |file| {
                    segment.bytes().pieces().try_for_each(|piece| file.write_all(piece))
                })?;
                files::uncache(&path);
            }
            files::sync_folder(&self.0);
        }
        Ok(())
    }

    /// Files that rlkit would not have named so are not its own.
    pub fn prune(&self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        let is_segment =
            |name: &str| name.len() == 64 && name.bytes().all(|c| c.is_ascii_hexdigit());
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let unwanted = entries.filter(|file| {
            file.file_name().to_str().is_some_and(|n| is_segment(n) && !is_wanted(n))
        });
        files::prune(&unwanted.map(|file| file.path()).collect::<Vec<_>>())
    }
}
