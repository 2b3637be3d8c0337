//! Finds what a program needs in order to start, by reading it. `ldd` would answer for this computer.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::abi::{DT_NEEDED, PT_INTERP, SHT_DYNAMIC};
use elf::endian::AnyEndian;
use elf::{ElfStream, ParseError};

use crate::archive::Tree;
use crate::entry::Entry;

/// Adds the program `file` at `path`, with its loader and its libraries from `debian`.
pub fn add_with_libraries(tree: &mut Tree, path: &str, file: PathBuf, debian: &Entry) -> io::Result<()> {
    let mut added = BTreeSet::new();
    // Go programs may name a loader although they need no library.
    if let Some(loader) = loader(&file)? {
        let name = loader.rsplit('/').next().unwrap_or(&loader);
        tree.add_program(&loader, debian.path(name));
        added.insert(name.to_owned());
    }
    let mut pending = needed(&file)?;
    while let Some(name) = pending.pop() {
        if added.insert(name.clone()) {
            pending.extend(needed(&debian.path(&name))?);
            tree.add_program(&format!("/usr/lib/{name}"), debian.path(&name));
        }
    }
    tree.add_program(path, file);
    Ok(())
}

fn loader(program: &Path) -> io::Result<Option<String>> {
    let elf = open(program)?;
    let Some(segment) = elf.segments().iter().find(|segment| segment.p_type == PT_INTERP) else {
        return Ok(None);
    };
    let mut path = vec![0; segment.p_filesz.min(4096) as usize];
    File::open(program)?.read_exact_at(&mut path, segment.p_offset)?;
    Ok(Some(String::from_utf8_lossy(&path).trim_end_matches('\0').to_owned()))
}

fn needed(program: &Path) -> io::Result<Vec<String>> {
    let mut elf = open(program)?;
    let sections = elf.section_headers();
    let dynamic = sections.iter().find(|section| section.sh_type == SHT_DYNAMIC);
    let Some(&strings) = dynamic.and_then(|dynamic| sections.get(dynamic.sh_link as usize)) else {
        return Ok(vec![]);
    };
    let mut names = || -> Result<Vec<String>, ParseError> {
        let tags = elf.dynamic()?.into_iter().flatten();
        let offsets: Vec<_> = tags.filter(|tag| tag.d_tag == DT_NEEDED).map(|tag| tag.d_val()).collect();
        let strings = elf.section_data_as_strtab(&strings)?;
        offsets.into_iter().map(|offset| Ok(strings.get(offset as usize)?.to_owned())).collect()
    };
    names().map_err(|error| unreadable(program, &error))
}

fn open(program: &Path) -> io::Result<ElfStream<AnyEndian, File>> {
    let file = File::open(program).map_err(|error| unreadable(program, &error))?;
    ElfStream::open_stream(file).map_err(|error| unreadable(program, &error))
}

fn unreadable(program: &Path, error: &dyn std::error::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", program.display()))
}
