//! Checkpoints that outlive the process.
//!
//! A file is named by a hash of the model and of the tokens that lead to it. `HASH.page` is one whole
//! KV page, shared by every checkpoint with that prefix, so a growing conversation writes only what
//! is new. `HASH.LENGTH` ends a checkpoint: the recurrent state, then the partly filled page if there
//! is one. Each file closes with a checksum. The least recently used files go first.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use inboard_backend::{PAGE_TOKENS, Result};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::Checkpoint;
use crate::network::{Cursor, Network, Part};

/// Raised when the forward pass or these files change meaning.
const FORMAT: u32 = 1;
/// Fewer tokens are read about as quickly as their state is loaded.
const WORTHWHILE_TOKENS: usize = PAGE_TOKENS;
/// Loaded between two steps of other streams. At 27B it is 70 MB.
const PIECE_PAGES: usize = 16;

/// A checkpoint on its way from the disk into a sequence's pages.
#[derive(Clone, Copy)]
pub struct Restore {
    pub len: usize,
    next_page: usize,
}

pub struct Disk {
    folder: PathBuf,
    model: u128,
    limit_bytes: u64,
    /// The hash and length of each checkpoint that is believed to be there.
    ends: Vec<(u128, usize)>,
}

/// The hashes of a token sequence's prefixes.
struct Prefixes<'a> {
    tokens: &'a [u32],
    /// Of the first `i` whole pages.
    pages: Vec<u128>,
}

fn extend(hash: u128, tokens: &[u32]) -> u128 {
    let mut hasher = Xxh3::new();
    hasher.update(&hash.to_le_bytes());
    hasher.update(bytemuck::cast_slice(tokens));
    hasher.digest128()
}

impl<'a> Prefixes<'a> {
    fn new(model: u128, tokens: &'a [u32]) -> Self {
        let mut pages = vec![model];
        for (index, page) in tokens.chunks_exact(PAGE_TOKENS).enumerate() {
            pages.push(extend(pages[index], page));
        }
        Self { tokens, pages }
    }

    fn hash(&self, len: usize) -> u128 {
        extend(self.pages[len / PAGE_TOKENS], &self.tokens[len - len % PAGE_TOKENS..len])
    }

    fn page_file(&self, page: usize) -> String {
        format!("{:032x}.page", self.pages[page + 1])
    }

    fn end_file(&self, len: usize) -> String {
        format!("{:032x}.{len}", self.hash(len))
    }
}

/// Covers the name too, so that a file cannot stand in for another.
fn checksum(name: &str, parts: &[&[u8]]) -> [u8; 16] {
    let mut hasher = Xxh3::new();
    [name.as_bytes()].iter().chain(parts).for_each(|part| hasher.update(part));
    hasher.digest128().to_le_bytes()
}

impl Disk {
    pub fn open(folder: PathBuf, fingerprint: u128, signature: &str, limit_bytes: u64) -> Self {
        let model = xxh3_128(format!("{FORMAT} {fingerprint} {signature}").as_bytes());
        let end = |file: fs::DirEntry| {
            let name = file.file_name();
            let (hash, len) = name.to_str()?.split_once('.')?;
            Some((u128::from_str_radix(hash, 16).ok()?, len.parse().ok()?))
        };
        let ends = fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(end).collect();
        Self { folder, model, limit_bytes, ends }
    }

    /// The longest part of `tokens` that is here, if it reaches enough beyond the cursor.
    pub(super) fn find(&self, network: &Network, cursor: &Cursor, tokens: &[u32]) -> Option<Restore> {
        let prefixes = Prefixes::new(self.model, tokens);
        let (next_page, useful) =
            (cursor.position / PAGE_TOKENS, cursor.position + WORTHWHILE_TOKENS..=tokens.len());
        let ends =
            self.ends.iter().filter(|&&(hash, len)| useful.contains(&len) && prefixes.hash(len) == hash);
        // Without state, any run of whole pages will do.
        let pages = (next_page..tokens.len() / PAGE_TOKENS).take_while(|&page| {
            !network.is_stateful() && self.folder.join(prefixes.page_file(page)).exists()
        });
        let lens = ends.map(|&(_, len)| len).chain(pages.last().map(|page| (page + 1) * PAGE_TOKENS));
        lens.filter(|len| useful.contains(len)).max().map(|len| Restore { len, next_page })
    }

    /// Loads a piece, and moves the cursor on with the last. Returns what is left to do, which after a
    /// damaged file may be a shorter checkpoint. Until the end the cursor stays good where it is.
    pub(super) fn restore(
        &mut self,
        network: &mut Network,
        cursor: &mut Cursor,
        tokens: &[u32],
        Restore { len, next_page }: Restore,
    ) -> Result<Option<Restore>> {
        let prefixes = Prefixes::new(self.model, &tokens[..len]);
        let (state_bytes, page_bytes) = (network.bytes(Part::State(cursor)), network.bytes(Part::Page(0)));
        let (whole_pages, piece_end) = (len / PAGE_TOKENS, next_page + PIECE_PAGES);
        for page in next_page..whole_pages.min(piece_end) {
            let Some(bytes) = self.read(&prefixes.page_file(page), page_bytes) else {
                self.forget(&prefixes, len);
                return Ok(self.find(network, cursor, &tokens[..page * PAGE_TOKENS]));
            };
            network.restore(Part::Page(cursor.pages[page]), &bytes)?;
        }
        if piece_end < whole_pages {
            return Ok(Some(Restore { len, next_page: piece_end }));
        }

        let partial_bytes = if len.is_multiple_of(PAGE_TOKENS) { 0 } else { page_bytes };
        if state_bytes + partial_bytes > 0 {
            let Some(end) = self.read(&prefixes.end_file(len), state_bytes + partial_bytes) else {
                self.forget(&prefixes, len);
                return Ok(self.find(network, cursor, &tokens[..len - 1]));
            };
            let (state, partial) = end.split_at(state_bytes);
            network.restore(Part::State(cursor), state)?;
            if !partial.is_empty() {
                network.restore(Part::Page(cursor.pages[whole_pages]), partial)?;
            }
        }
        cursor.position = len;
        self.touch(&prefixes, len);
        Ok(None)
    }

    fn forget(&mut self, prefixes: &Prefixes<'_>, len: usize) {
        self.ends.retain(|&end| end != (prefixes.hash(len), len));
        let _ = fs::remove_file(self.folder.join(prefixes.end_file(len)));
    }

    /// A damaged file is removed.
    fn read(&self, name: &str, len: usize) -> Option<Vec<u8>> {
        let path = self.folder.join(name);
        let mut bytes = fs::read(&path).ok()?;
        let stored = bytes.split_off(len.min(bytes.len()));
        if stored == checksum(name, &[&bytes]) {
            return Some(bytes);
        }
        tracing::warn!("dropping the damaged checkpoint file {}", path.display());
        let _ = fs::remove_file(path);
        None
    }

    /// Only a device's failure is an error. If the disk fails, the checkpoint is just not kept.
    pub(super) fn save(
        &mut self,
        network: &mut Network,
        checkpoint: &mut Checkpoint,
        interrupted: &dyn Fn() -> bool,
    ) -> Result<()> {
        let (len, state) = (checkpoint.tokens.len(), checkpoint.state.fetch(network)?);
        let bytes = state.len() + checkpoint.pages.len() * network.bytes(Part::Page(0));
        if len < WORTHWHILE_TOKENS || bytes as u64 > self.limit_bytes {
            return Ok(());
        }
        let prefixes = Prefixes::new(self.model, &checkpoint.tokens);
        if self.write_missing(network, (&checkpoint.pages, &state), &prefixes, interrupted)? {
            if !self.ends.contains(&(prefixes.hash(len), len)) {
                self.ends.push((prefixes.hash(len), len));
            }
            self.touch(&prefixes, len);
        }
        self.trim();
        Ok(())
    }

    /// Whether all of the checkpoint is there now.
    fn write_missing(
        &self,
        network: &mut Network,
        (pages, state): (&[u32], &[u8]),
        prefixes: &Prefixes<'_>,
        interrupted: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let len = prefixes.tokens.len();
        let (whole, partial) = pages.split_at(len / PAGE_TOKENS);
        let pages =
            whole.iter().enumerate().map(|(index, page)| (prefixes.page_file(index), &[][..], Some(page)));
        for (name, state, page) in pages.chain([(prefixes.end_file(len), state, partial.first())]) {
            if interrupted() {
                return Ok(false);
            }
            if self.folder.join(&name).exists() {
                continue;
            }
            let page = page.map(|&page| network.save(Part::Page(page))).transpose()?.unwrap_or_default();
            if let Err(error) = self.write(&name, &[state, &page]) {
                tracing::warn!("could not keep a checkpoint in {}: {error}", self.folder.display());
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn write(&self, name: &str, parts: &[&[u8]]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.write_all(&checksum(name, parts))?;
        file.persist(self.folder.join(name))?;
        Ok(())
    }

    /// Earlier pages count as used later, so no page goes before what needs it. Of the checkpoints on
    /// the way, the first is the fixed prompt and is used too. The last keeps its date, as this one may
    /// be a side question. The others are past turns, which must go first, or one long conversation
    /// would push out all others.
    fn touch(&self, prefixes: &Prefixes<'_>, len: usize) {
        let date = |name: String, time: SystemTime| {
            let _ = File::open(self.folder.join(name)).and_then(|file| file.set_modified(time));
        };
        let on_the_way = self.ends.iter().filter(|&&(hash, end)| end < len && prefixes.hash(end) == hash);
        let mut earlier: Vec<usize> = on_the_way.map(|&(_, end)| end).collect();
        earlier.sort_unstable();
        earlier.iter().rev().skip(1).for_each(|&end| date(prefixes.end_file(end), SystemTime::UNIX_EPOCH));
        let ends = [len].into_iter().chain(earlier.first().copied()).map(|end| prefixes.end_file(end));
        let pages = (0..len / PAGE_TOKENS).rev().map(|page| prefixes.page_file(page));
        ends.chain(pages).for_each(|name| date(name, SystemTime::now()));
    }

    fn trim(&self) {
        let described = |file: fs::DirEntry| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), file.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(described).collect();
        files.sort_unstable();
        let mut total = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            total += bytes;
            if total > self.limit_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}
