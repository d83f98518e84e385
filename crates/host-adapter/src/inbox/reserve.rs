//! Disk space that is set aside for the inbox, so that signals can be posted on a full disk.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
};

use super::Inbox;

const NAME: &str = "reserve";
const RESERVE_BYTES: u64 = 1 << 20;
/// The allocation unit of common file systems.
const BLOCK_BYTES: u64 = 4096;

impl Inbox {
    /// Sets 1 MiB aside, which [`Self::post`] uses once the disk is full. If that has been done
    /// and none of it is used, this costs one `stat`.
    pub fn reserve_space(&self) -> io::Result<()> {
        let path = self.0.path().join(NAME);
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        if size >= RESERVE_BYTES {
            return Ok(());
        }
        // Random, so that a compressing file system allocates all of it.
        let mut bytes = vec![0; (RESERVE_BYTES - size) as usize];
        fastrand::Rng::with_seed(size).fill(&mut bytes);
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?.write_all(&bytes)
    }

    /// Frees the blocks for a file of `byte_count` bytes. Returns whether it freed anything.
    pub(super) fn release_space(&self, byte_count: usize) -> bool {
        let shrink = || -> io::Result<bool> {
            let file = OpenOptions::new().write(true).open(self.0.path().join(NAME))?;
            let size = file.metadata()?.len();
            file.set_len(size.saturating_sub((byte_count as u64).next_multiple_of(BLOCK_BYTES)))?;
            // Some file systems reuse blocks only after the truncation is durable.
            file.sync_all()?;
            Ok(size > 0)
        };
        shrink().unwrap_or(false)
    }
}
