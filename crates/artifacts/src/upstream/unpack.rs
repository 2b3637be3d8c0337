//! Takes the programs out of a download.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use nodeyard_model::Finding;

use super::fault;
use super::release::Packing;
use crate::hash::BUFFER_SIZE;
use crate::work::OnFile;

const MAX_UNPACKED_SIZE: u64 = 2 << 30;

/// Replaces the file `download`, which came from `url`, with its programs. A bare one is called `name`.
pub fn unpack(download: &Path, url: &str, name: &str, packing: Packing) -> Result<(), Finding> {
    let Packing::Tarball { folder, required, keep_others } = packing else {
        make_executable(download)?;
        return fs::rename(download, download.with_file_name(name)).on_file("move", download);
    };
    let unreadable = |error: io::Error| fault::unusable(url, "can't be unpacked").caused_by(&error);
    let file = BufReader::with_capacity(BUFFER_SIZE, File::open(download).on_file("read", download)?);
    let mut archive = tar::Archive::new(MultiGzDecoder::new(file).take(MAX_UNPACKED_SIZE));
    let mut buffer = vec![0; BUFFER_SIZE];
    for member in archive.entries().map_err(unreadable)? {
        let mut member = member.map_err(unreadable)?;
        let Some(name) =
            program_name(&member, folder).filter(|name| keep_others || required.contains(&&**name))
        else {
            continue;
        };
        let target = download.with_file_name(name);
        let mut file = File::create(&target).on_file("create", &target)?;
        // Not io::copy, whose error doesn't say whether the archive or the disk is at fault.
        while let length @ 1.. = member.read(&mut buffer).map_err(unreadable)? {
            file.write_all(&buffer[..length]).on_file("write", &target)?;
        }
        make_executable(&target)?;
    }
    if let Some(missing) = required.iter().find(|name| !download.with_file_name(name).exists()) {
        return Err(fault::unusable(url, format_args!("holds no program {folder}{missing}")));
    }
    fs::remove_file(download).on_file("remove", download)
}

/// The name of an executable file that is directly in `folder`.
///
/// Links and names with a slash or a dot don't count, so nothing is written outside the entry.
fn program_name(member: &tar::Entry<'_, impl Read>, folder: &str) -> Option<String> {
    let header = member.header();
    let path = String::from_utf8(member.path_bytes().into_owned()).ok()?;
    let name = path.trim_start_matches("./").strip_prefix(folder)?;
    let plain =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (plain && header.entry_type().is_file() && header.mode().ok()? & 0o100 != 0).then(|| name.to_owned())
}

fn make_executable(path: &Path) -> Result<(), Finding> {
    fs::set_permissions(path, Permissions::from_mode(0o755)).on_file("change the mode of", path)
}
