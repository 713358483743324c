//! The names of earlier versions.
//!
//! Those of `res/a.csv` are `res/.rlkit-versions/a.csv~/TIME_ID`. Neither they nor their folder end as
//! the file does, so no pattern that is meant for results finds them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDateTime, Utc};

const VERSIONS: &str = ".rlkit-versions";
const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";
/// The longest file name that common file systems take, in bytes.
const NAME_MAX: usize = 255;
/// The length of `_20260301T100000.123456Z_3fa9c2d1`.
const TAG: usize = 33;

/// Eight random hexadecimal digits.
pub(crate) fn random_id() -> String {
    format!("{:08x}", uuid::Uuid::new_v4().as_fields().0)
}

/// The folder of the versions of `path`.
pub(super) fn folder_for(path: &Path) -> PathBuf {
    let (stem, extension) = around_tag(path.file_name().unwrap_or_default().as_bytes());
    path.with_file_name(VERSIONS).join(OsString::from_vec([&stem, extension, b"~"].concat()))
}

/// A fresh name, in that folder, for the content that a file had at `modified`.
pub(super) fn for_version(modified: SystemTime) -> String {
    format!("{}_{}", utc(modified).format(TIME), random_id())
}

/// If `candidate` names a version that lies beside the file `name`, when that version was written.
/// rlkit once kept them there, as the Python tool did.
pub(super) fn time_beside(name: &OsStr, candidate: &OsStr) -> Option<SystemTime> {
    let tag = |stem: &[u8], extension: &[u8]| {
        let rest = candidate.as_bytes().strip_prefix(stem)?.strip_prefix(b"_")?;
        str::from_utf8(rest.strip_suffix(extension)?).ok()
    };
    let name = name.as_bytes();
    let (stem, extension) = around_tag(name);
    tag(&stem, extension).and_then(time_in_tag).or_else(|| {
        // Python's `splitext` takes only `.gz` off `.tar.gz`.
        [extension_start(name), last_dot(name)]
            .into_iter()
            .find_map(|at| tag(&name[..at], &name[at..]).and_then(python_time))
    })
}

/// A file system can hold times that no four-digit year can; those count as 1970.
fn utc(time: SystemTime) -> DateTime<Utc> {
    let year_10000 = UNIX_EPOCH + Duration::from_secs(253_402_300_800);
    let year_1900 = UNIX_EPOCH - Duration::from_secs(2_208_988_800);
    if (year_1900..year_10000).contains(&time) { time } else { UNIX_EPOCH }.into()
}

/// Reads `<time>_<8 hex>`.
pub(super) fn time_in_tag(tag: &str) -> Option<SystemTime> {
    let (time, id) = tag.split_once('_')?;
    let time = NaiveDateTime::parse_from_str(time, TIME).ok().filter(|_| is_hex(id, 8))?;
    Some(time.and_utc().into())
}

/// Reads `<ctime>_<time>_<32 hex>`, with the times as float seconds.
fn python_time(tag: &str) -> Option<SystemTime> {
    let seconds = |text: &str| {
        let digits = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        Duration::try_from_secs_f64(text.parse().ok().filter(|_| digits)?).ok()
    };
    let (changed, rest) = tag.split_once('_')?;
    let (replaced, id) = rest.split_once('_')?;
    seconds(replaced).filter(|_| is_hex(id, 32))?;
    Some(utc(UNIX_EPOCH.checked_add(seconds(changed)?)?).into())
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What goes before and after a version's tag. A name that would grow too long is shortened, and
/// a checksum keeps it apart from others that start alike.
fn around_tag(name: &[u8]) -> (Vec<u8>, &[u8]) {
    let (stem, extension) = name.split_at(extension_start(name));
    if name.len() + TAG <= NAME_MAX {
        return (stem.to_vec(), extension);
    }
    let extension = if extension.len() <= 32 { extension } else { &[] };
    let checksum = format!("~{:08x}", crc32fast::hash(name));
    let room = NAME_MAX - TAG - checksum.len() - extension.len();
    let is_continuation = |at: &usize| name[*at] & 0xC0 == 0x80;
    let end = (0..=room).rev().find(|at| !is_continuation(at)).unwrap_or(room);
    ([&name[..end], checksum.as_bytes()].concat(), extension)
}

/// Where the extension starts, with `.tar.gz` and its kin as one.
fn extension_start(name: &[u8]) -> usize {
    let last = last_dot(name);
    let inner = last_dot(&name[..last]);
    if name[inner..last].eq_ignore_ascii_case(b".tar") { inner } else { last }
}

/// A leading dot, as in `.bashrc`, starts no extension.
fn last_dot(name: &[u8]) -> usize {
    name.iter().rposition(|&byte| byte == b'.').filter(|&at| at > 0).unwrap_or(name.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_s_name_gives_its_time() {
        let time = UNIX_EPOCH + Duration::from_micros(1_772_359_200_123_456);
        assert!(for_version(time).starts_with("20260301T100000.123456Z_"));
        assert_eq!(time_in_tag(&for_version(time)), Some(time));
        for (name, stem, extension) in [
            ("results.tar.gz", "results", ".tar.gz"),
            ("model.v2.pt", "model.v2", ".pt"),
            ("Makefile", "Makefile", ""),
            (".bashrc", ".bashrc", ""),
        ] {
            let version = format!("{stem}_20260301T100000.123456Z_3fa9c2d1{extension}");
            assert_eq!(time_beside(name.as_ref(), version.as_ref()), Some(time));
        }
    }

    #[test]
    fn long_names_fit_and_stay_apart() {
        let [a, b] =
            ["a", "bc"].map(|last| folder_for(format!("{}{last}.csv", "中".repeat(83)).as_ref()));
        assert!(b.file_name().unwrap().to_str().unwrap().len() <= NAME_MAX && a != b);
    }
}
