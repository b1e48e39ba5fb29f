//! The header of a GGUF file.
//!
//! No count in it sizes an allocation, and every step consumes bytes of the file, so the time and the
//! memory that it takes are in proportion to those.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, Read, Seek};

use super::shard::{
    Container, Entry, Header, MAX_DIMENSIONS, MAX_HEADER_BYTES, MAX_NAME_BYTES, check_name, refuse,
};
use super::stored::Stored;

pub const MAGIC: &[u8; 4] = b"GGUF";
const USUAL_ALIGNMENT: u64 = 32;
const ALIGNMENT: &str = "general.alignment";
pub const ARCHITECTURE: &str = "general.architecture";
/// What the keys have that say how a model routes.
const OF_EXPERTS: &str = ".expert_";
const PIECES: &str = "split.count";

/// The bytes of each type of value, by its number. Strings and arrays have no one size.
const VALUE_BYTES: [u64; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8];
const INTEGERS: [u32; 8] = [0, 1, 2, 3, 4, 5, 10, 11];
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const MAX_NESTING: u32 = 8;

struct Reader<R> {
    file: BufReader<R>,
    position: u64,
    file_bytes: u64,
}

/// Reads it from the start of a file of this length.
pub fn read_header(file: impl Read + Seek, file_bytes: u64) -> io::Result<Header> {
    let mut reader = Reader {
        file: BufReader::new(file),
        position: 0,
        file_bytes,
    };
    reader.skip(MAGIC.len() as u64)?;
    match reader.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => {
            return refuse("it is a big-endian GGUF file, which is not supported");
        }
        version => {
            return refuse(format!(
                "it has version {version} of GGUF, and only 2 and 3 are supported"
            ));
        }
    }
    let (tensor_count, key_count) = (reader.integer(8)?, reader.integer(8)?);
    let (mut alignment, mut pieces) = (USUAL_ALIGNMENT, 1);
    let mut metadata = HashMap::new();
    for _ in 0..key_count {
        let (key, kind) = (reader.name()?, reader.u32()?);
        let wanted = match &key[..] {
            ALIGNMENT => &mut alignment,
            PIECES => &mut pieces,
            _ => {
                if let Some(text) = reader.setting(&key, kind)? {
                    metadata.insert(key, text);
                }
                continue;
            }
        };
        if !INTEGERS.contains(&kind) {
            return refuse(format!("its `{key}` is not an integer"));
        }
        *wanted = reader.integer(VALUE_BYTES[kind as usize])?;
    }
    if !alignment.is_power_of_two() {
        return refuse(format!(
            "its `{ALIGNMENT}` is {alignment}, which is not a power of two"
        ));
    }
    let mut tensors = BTreeMap::new();
    for _ in 0..tensor_count {
        let name = reader.name()?;
        let entry = reader.entry(&name)?;
        if tensors.insert(name.clone(), entry).is_some() {
            return refuse(format!("its GGUF header has `{name}` twice"));
        }
    }
    let header = Header {
        tensors: tensors.into_iter().collect(),
        metadata,
        data_start: reader.position.next_multiple_of(alignment),
        container: Container::Gguf { pieces },
    };
    check_places(&header, alignment, file_bytes)?;
    Ok(header)
}

/// Refuses tensors that are misaligned, that overlap, or that end past the file.
fn check_places(header: &Header, alignment: u64, file_bytes: u64) -> io::Result<()> {
    let mut spans = Vec::new();
    for (name, entry) in &header.tensors {
        let start = entry.offset as u64;
        if !start.is_multiple_of(alignment) {
            return refuse(format!(
                "its tensor `{name}` starts at {start}, which is not a multiple of {alignment}"
            ));
        }
        spans.push((start, start.saturating_add(bytes(name, entry)?), name));
    }
    spans.sort_unstable();
    if let Some([first, second]) = spans.array_windows().find(|[it, next]| it.1 > next.0) {
        let (first, second) = (first.2, second.2);
        return refuse(format!("its tensors `{first}` and `{second}` overlap"));
    }
    match spans
        .last()
        .map(|it| header.data_start.saturating_add(it.1))
    {
        Some(described) if described > file_bytes => refuse(format!(
            "it is truncated: it has {file_bytes} bytes, and its header describes {described}"
        )),
        _ => Ok(()),
    }
}

/// A tensor of an unknown type counts as empty. It is refused when it is used.
fn bytes(name: &str, Entry { stored, shape, .. }: &Entry) -> io::Result<u64> {
    let Some([values, bytes]) = stored.run() else {
        return Ok(0);
    };
    let row = shape.last().copied().unwrap_or(1);
    if !row.is_multiple_of(values) {
        return refuse(format!(
            "its tensor `{name}` has rows of {row} values, and {stored} has blocks of {values}"
        ));
    }
    let count = (shape.iter()).try_fold(1_usize, |count, &side| count.checked_mul(side));
    match count.and_then(|count| (count / values).checked_mul(bytes)) {
        Some(bytes) => Ok(bytes as u64),
        None => refuse(format!(
            "its tensor `{name}` is {stored} {shape:?}, which no file could hold"
        )),
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Counts some more bytes as the header's, if the file has them.
    fn claim(&mut self, bytes: u64) -> io::Result<()> {
        self.position = self.position.saturating_add(bytes);
        let (needed, file_bytes) = (self.position, self.file_bytes);
        match needed {
            _ if needed > file_bytes => refuse(format!(
                "it is truncated or damaged: it has {file_bytes} bytes, and its GGUF header alone \
                 needs at least {needed}"
            )),
            _ if needed > MAX_HEADER_BYTES => refuse(format!(
                "its GGUF header has over {MAX_HEADER_BYTES} bytes, which is the limit"
            )),
            _ => Ok(()),
        }
    }

    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        self.claim(bytes)?;
        self.file.seek_relative(bytes as i64)
    }

    /// One of up to 8 bytes, with no sign.
    fn integer(&mut self, bytes: u64) -> io::Result<u64> {
        self.claim(bytes)?;
        let mut value = [0; 8];
        self.file.read_exact(&mut value[..bytes as usize])?;
        Ok(u64::from_le_bytes(value))
    }

    fn u32(&mut self) -> io::Result<u32> {
        Ok(self.integer(4)? as u32)
    }

    fn size(&mut self) -> io::Result<usize> {
        Ok(self.integer(8)?.try_into().unwrap_or(usize::MAX))
    }

    /// That of a key or a tensor.
    fn name(&mut self) -> io::Result<String> {
        let bytes = self.size()?;
        if bytes > MAX_NAME_BYTES {
            return refuse(format!(
                "its GGUF header has a name of {bytes} bytes, and the limit is {MAX_NAME_BYTES}"
            ));
        }
        self.claim(bytes as u64)?;
        let mut text = vec![0; bytes];
        self.file.read_exact(&mut text)?;
        let name = String::from_utf8(text)
            .or_else(|_| refuse("its GGUF header has a name that is not UTF-8"))?;
        check_name(&name).map(|()| name)
    }

    /// The value of a key that a layer of experts needs, as text. Any other is skipped.
    fn setting(&mut self, key: &str, kind: u32) -> io::Result<Option<String>> {
        Ok(Some(match (kind, key.contains(OF_EXPERTS)) {
            (STRING, _) if key == ARCHITECTURE => self.name()?,
            (F32, true) => f32::from_bits(self.u32()?).to_string(),
            (_, true) if kind == BOOL || INTEGERS.contains(&kind) => {
                self.integer(VALUE_BYTES[kind as usize])?.to_string()
            }
            _ => return self.skip_values(key, kind, 1, 0).map(|()| None),
        }))
    }

    fn skip_values(&mut self, key: &str, kind: u32, count: u64, depth: u32) -> io::Result<()> {
        match (kind, VALUE_BYTES.get(kind as usize)) {
            (_, None) => refuse(format!("its `{key}` has the unknown type {kind}")),
            (ARRAY, _) if depth == MAX_NESTING => {
                refuse(format!("its `{key}` nests over {MAX_NESTING} arrays"))
            }
            (ARRAY, _) => (0..count).try_for_each(|_| {
                let (kind, count) = (self.u32()?, self.integer(8)?);
                self.skip_values(key, kind, count, depth + 1)
            }),
            (STRING, _) => (0..count).try_for_each(|_| {
                let bytes = self.integer(8)?;
                self.skip(bytes)
            }),
            (_, Some(&bytes)) => self.skip(count.saturating_mul(bytes)),
        }
    }

    fn entry(&mut self, name: &str) -> io::Result<Entry> {
        let dimensions = self.u32()? as usize;
        if dimensions > MAX_DIMENSIONS {
            return refuse(format!(
                "its tensor `{name}` has {dimensions} dimensions, and the limit is {MAX_DIMENSIONS}"
            ));
        }
        let sides = (0..dimensions).map(|_| self.size());
        let mut shape = sides.collect::<io::Result<Vec<_>>>()?;
        // GGUF lists the contiguous dimension first.
        shape.reverse();
        Ok(Entry {
            stored: Stored::of_gguf(self.u32()?),
            shape,
            offset: self.size()?,
        })
    }
}
