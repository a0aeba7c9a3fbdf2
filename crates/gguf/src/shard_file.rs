use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::{Fault, LoadMode, os};

/// What direct reads align their offset, length and memory to: the largest common sector.
const SECTOR: usize = 4096;
/// The most that one direct read asks for.
const BOUNCE_BYTES: usize = 4 << 20;

/// One open file's tensor data, shared by its tensors.
pub(crate) struct ShardFile {
    path: PathBuf,
    file: File,
    mapping: Option<Mmap>,
    direct: bool,
}

impl ShardFile {
    pub fn new(path: &Path, file: File, mode: LoadMode) -> Result<Self, Fault> {
        let mapping = match mode {
            LoadMode::Auto => os::map(&file).ok(),
            LoadMode::Mmap | LoadMode::MmapMlock => Some(os::map(&file).map_err(|error| {
                Fault::Io(error).within("mapping it failed (the load mode \"none\" needs no mapping)".into())
            })?),
            LoadMode::None | LoadMode::Mlock | LoadMode::Dio => None,
        };
        let direct = mode == LoadMode::Dio && os::set_direct(&file, true).is_ok();
        Ok(Self { path: path.to_owned(), file, mapping, direct })
    }

    pub fn mapped(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.mapping.as_ref()?.get(usize::try_from(offset).ok()?..)?.get(..len)
    }

    /// Fills `buf` from the file, never from the mapping. An error names the file.
    pub fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let result = match self.direct.then(|| self.read_direct(offset, buf)) {
            // Some file systems accept the flag and then refuse the read.
            Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => {
                os::set_direct(&self.file, false).and_then(|()| self.read_at_least(offset, buf, buf.len()))
            }
            Some(result) => result,
            None => self.read_at_least(offset, buf, buf.len()),
        };
        result.map_err(|error| io::Error::new(error.kind(), Fault::Io(error).reading(&self.path)))
    }

    fn read_direct(&self, mut offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let room = (buf.len().min(BOUNCE_BYTES) + SECTOR).next_multiple_of(SECTOR);
        let mut memory = vec![0; room + SECTOR];
        let aligned = memory.as_ptr().addr().wrapping_neg() % SECTOR;
        for piece in buf.chunks_mut(BOUNCE_BYTES) {
            let skip = (offset % SECTOR as u64) as usize;
            let end = skip + piece.len();
            let bounce = &mut memory[aligned..][..end.next_multiple_of(SECTOR)];
            self.read_at_least(offset - skip as u64, bounce, end)?;
            piece.copy_from_slice(&bounce[skip..end]);
            offset += piece.len() as u64;
        }
        Ok(())
    }

    /// Reads until `needed` bytes of `buf` are filled. The file may end within the rest.
    fn read_at_least(&self, offset: u64, buf: &mut [u8], needed: usize) -> io::Result<()> {
        let mut filled = 0;
        while filled < needed {
            match os::read_at(&self.file, &mut buf[filled..], offset + filled as u64) {
                Ok(0) => {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "it was cut short while in use"));
                }
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
