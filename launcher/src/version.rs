//! Which libtorch a folder holds.

use std::path::Path;

/// Such as `2.15.0`, for the folder that has `include/` and `lib/`.
pub fn version_in(folder: &Path) -> Option<String> {
    ["headeronly", "csrc/api/include/torch"].iter().find_map(|place| {
        let header = folder.join(format!("include/torch/{place}/version.h"));
        let header = std::fs::read_to_string(header).ok()?;
        let number = |part| {
            let prefix = format!("#define TORCH_VERSION_{part} ");
            header.lines().find_map(|line| line.strip_prefix(&prefix))
        };
        Some([number("MAJOR")?, number("MINOR")?, number("PATCH")?].join("."))
    })
}
