//! A layer's workspace. Each intermediate matrix takes the next bytes, and a launch all after those.

use gemm_dsl::DType;

use crate::device::Home;
use crate::view::{Extent, RawMemory, Sink, Source};
use crate::{AnyView, AnyViewMut, Device, Error, Result};

/// Of each matrix, so that no two share a cache line.
const ALIGNMENT: usize = 256;
/// Rows of activations start at multiples of this, as TMA needs.
const ROW_ALIGNMENT: usize = 16;

pub struct Workspace<'d> {
    home: Home,
    mode: Mode<'d>,
    /// The address of the first byte, and the bytes from there that matrices have taken.
    start: u64,
    taken: usize,
}

#[derive(Clone, Copy)]
enum Mode<'d> {
    Launching {
        device: &'d Device,
        bytes: usize,
    },
    /// Nothing is launched. `peak` is the most that any step has needed.
    Measuring {
        max_tokens: Option<usize>,
        peak: usize,
    },
}

/// The rows of a matrix or a product.
#[derive(Clone, Copy)]
pub struct Rows {
    pub tokens: usize,
    pub per_token: usize,
}

/// A matrix in the workspace. The steps keep its reads and writes in order.
#[derive(Clone, Copy)]
pub struct Scratch {
    home: Home,
    address: u64,
    extent: Extent,
}

impl Rows {
    pub fn count(self) -> usize {
        self.tokens.saturating_mul(self.per_token)
    }
}

impl<'d> Workspace<'d> {
    /// These bytes must be leased until the last launch is queued.
    pub fn at(device: &'d Device, start: u64, bytes: usize) -> Self {
        Self {
            home: device.home(),
            mode: Mode::Launching { device, bytes },
            start,
            taken: 0,
        }
    }

    pub fn measuring(home: Home, max_tokens: Option<usize>) -> Self {
        Self {
            home,
            mode: Mode::Measuring {
                max_tokens,
                peak: 0,
            },
            // Just past an aligned address is the worst start.
            start: 1,
            taken: 0,
        }
    }

    /// The bytes that were measured.
    pub fn needed(&self) -> usize {
        match self.mode {
            Mode::Measuring { peak, .. } => peak.max(self.taken),
            Mode::Launching { bytes, .. } => bytes,
        }
    }

    /// As many rows as the largest launch that is being measured has.
    fn most(&self, rows: Rows) -> Option<usize> {
        let Mode::Measuring { max_tokens, .. } = self.mode else {
            return None;
        };
        Some(max_tokens?.max(rows.tokens).saturating_mul(rows.per_token))
    }

    /// A matrix of activations.
    pub fn matrix(&mut self, dtype: DType, rows: Rows, cols: usize) -> Result<Scratch> {
        let pitch = cols.next_multiple_of(ROW_ALIGNMENT / dtype.bytes() as usize);
        self.take(dtype, rows, cols, pitch)
    }

    pub fn dense(&mut self, dtype: DType, rows: Rows, cols: usize) -> Result<Scratch> {
        self.take(dtype, rows, cols, cols)
    }

    /// A vector whose length does not depend on the tokens.
    pub fn vector(&mut self, dtype: DType, len: usize) -> Result<Scratch> {
        self.place(Extent::dense(dtype, len, 1), len)
    }

    fn take(&mut self, dtype: DType, rows: Rows, cols: usize, pitch: usize) -> Result<Scratch> {
        let elements = self
            .most(rows)
            .unwrap_or(rows.count())
            .saturating_mul(pitch);
        let extent = Extent::within(dtype, elements, 0, [1, rows.count(), cols], [0, pitch])?;
        self.place(extent, elements)
    }

    fn place(&mut self, extent: Extent, elements: usize) -> Result<Scratch> {
        let end = self.start + self.taken as u64;
        let address = end.next_multiple_of(ALIGNMENT as u64);
        let bytes = elements.saturating_mul(extent.dtype.bytes() as usize);
        self.taken = bytes.saturating_add((address - self.start) as usize);
        match self.mode {
            _ if isize::try_from(self.taken).is_err() => Err(Error::too_large(
                "no memory could hold the workspace of this layer",
            )),
            Mode::Launching { bytes: given, .. } if given < self.taken => {
                let needed = self.taken;
                Err(Error::Workspace { given, needed })
            }
            _ => Ok(Scratch {
                home: self.home,
                address,
                extent,
            }),
        }
    }

    /// Launches a step in the bytes that are left, or else measures it. `measure` is given any larger
    /// number of rows that it must also serve.
    pub fn step<A>(
        &mut self,
        rows: Rows,
        args: A,
        measure: impl FnOnce(A, Option<usize>) -> Result<usize>,
        launch: impl FnOnce(A, &Device, &mut RawMemory) -> Result<()>,
    ) -> Result<()> {
        let most = self.most(rows);
        match &mut self.mode {
            Mode::Measuring { peak, .. } => {
                *peak = (self.taken.saturating_add(measure(args, most)?)).max(*peak);
                Ok(())
            }
            &mut Mode::Launching { device, bytes } => {
                let address = self.start + self.taken as u64;
                let mut rest = RawMemory::at(self.home, address, bytes - self.taken);
                launch(args, device, &mut rest)
            }
        }
    }
}

impl Scratch {
    pub fn view(self) -> AnyView<'static> {
        AnyView::new(Source::Address(self.home, self.address), self.extent)
    }

    pub fn view_mut(self) -> AnyViewMut<'static> {
        AnyViewMut {
            sink: Sink::Address(self.home, self.address),
            extent: self.extent,
        }
    }
}
