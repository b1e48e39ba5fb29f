//! The simulated device's global memory.

use std::collections::BTreeMap;
use std::fmt;

/// Above 2³², so that a kernel that truncates an address to 32 bits faults.
const FIRST_ADDRESS: u64 = 0x7000_0000_0000;
const ALIGNMENT: u64 = 256;
/// Unmapped bytes after each allocation, so that an overrun does not land in a neighbour.
const GAP_BYTES: u64 = 4096;
const MAX_ALLOCATION_BYTES: u64 = 1 << 38;

/// Global memory: zero-filled allocations at 256-byte-aligned addresses that are never reused.
pub struct Memory {
    allocations: BTreeMap<u64, Vec<u8>>,
    next_address: u64,
}

/// A request that [`Memory`] cannot serve.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryError {
    /// The host cannot provide an allocation of this size.
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
    },
    /// The range is not inside one live allocation.
    Unmapped {
        /// Where the range starts.
        address: u64,
        /// Its length in bytes.
        len: usize,
    },
}

impl Memory {
    /// A memory with no allocations.
    pub fn new() -> Self {
        Self {
            allocations: BTreeMap::new(),
            next_address: FIRST_ADDRESS,
        }
    }

    /// Allocates `bytes` zeros and returns their address. Untouched pages cost the host nothing.
    pub fn alloc(&mut self, bytes: usize) -> Result<u64, MemoryError> {
        let refusal = MemoryError::OutOfMemory { bytes };
        // `vec![0; n]` is the only safe route to lazily zeroed pages, and it aborts on failure, so
        // ask for the same size fallibly first.
        if bytes as u64 > MAX_ALLOCATION_BYTES || Vec::<u8>::new().try_reserve_exact(bytes).is_err()
        {
            return Err(refusal);
        }
        let address = self.next_address;
        let stride = (bytes as u64).next_multiple_of(ALIGNMENT) + GAP_BYTES;
        self.next_address = address.checked_add(stride).ok_or(refusal)?;
        self.allocations.insert(address, vec![0; bytes]);
        Ok(address)
    }

    /// Releases the allocation that starts at `address`, if there is one.
    pub fn free(&mut self, address: u64) {
        self.allocations.remove(&address);
    }

    /// The `len` bytes at `address`, which must lie in one allocation.
    pub fn bytes(&self, address: u64, len: usize) -> Result<&[u8], MemoryError> {
        let nearest = self.allocations.range(..=address).next_back();
        nearest
            .and_then(|(start, data)| {
                data.get(usize::try_from(address - start).ok()?..)?
                    .get(..len)
            })
            .ok_or(MemoryError::Unmapped { address, len })
    }

    /// The `len` bytes at `address` for writing, which must lie in one allocation.
    pub fn bytes_mut(&mut self, address: u64, len: usize) -> Result<&mut [u8], MemoryError> {
        let nearest = self.allocations.range_mut(..=address).next_back();
        nearest
            .and_then(|(start, data)| {
                data.get_mut(usize::try_from(address - start).ok()?..)?
                    .get_mut(..len)
            })
            .ok_or(MemoryError::Unmapped { address, len })
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("allocations", &self.allocations.len())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for MemoryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory { bytes } => {
                write!(
                    f,
                    "the simulator cannot allocate {bytes} bytes on this host"
                )
            }
            Self::Unmapped { address, len } => {
                write!(
                    f,
                    "the {len} bytes at {address:#x} are not inside one allocation"
                )
            }
        }
    }
}

impl std::error::Error for MemoryError {}
