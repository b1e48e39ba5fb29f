//! What views can borrow.

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, SyncOnDrop};

use crate::buffer::Storage;
use crate::cuda::{self, Readable, Writable};
use crate::device::Home;
use crate::{Buffer, Device, E2M1x2, E8M0, Error, F8E4M3, F8E5M2, Plain, Result};

/// What a [`View`](crate::View) can borrow: a [`Buffer`], or cudarc's `CudaSlice`, `CudaView` or
/// `CudaViewMut`. Memory of `u8` also serves every one-byte type.
pub trait Memory<T: Plain>: Read<T> {}

/// What a [`ViewMut`](crate::ViewMut) can borrow: a [`Buffer`], `CudaSlice` or `CudaViewMut`.
pub trait MemoryMut<T: Plain>: Memory<T> + Write<T> {}

pub trait Read<T> {
    fn elements(&self) -> usize;
    fn source(&self) -> Source<'_>;
}

pub trait Write<T> {
    fn sink(&mut self) -> Sink<'_>;

    /// Whether it only asks how much workspace a launch would like.
    fn is_probe(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Cudarc(&'a dyn Readable),
    Address(Home, u64),
}

pub enum Sink<'a> {
    Cudarc(Writable<'a>),
    Address(Home, u64),
}

/// An address for one launch. It must outlive the launch, since dropping it records the access.
pub struct Lease<'a> {
    pub address: u64,
    _access: Option<cuda::Access<'a>>,
}

impl<'a> Lease<'a> {
    fn tracked((address, record): (u64, SyncOnDrop<'a>)) -> Self {
        let _access = Some(cuda::Access(record));
        Self { address, _access }
    }

    fn untracked(address: u64) -> Self {
        Self {
            address,
            _access: None,
        }
    }
}

impl<'a> Source<'a> {
    /// Refuses memory that a launch on `device` could not reach, or could not use in order.
    pub fn check(&self, operand: &'static str, device: &Device) -> Result<()> {
        let owner = match *self {
            Self::Cudarc(memory) => memory.owner(),
            Self::Address(home, _) => return device.home().expect(operand, home),
        };
        device.home().expect(operand, cuda::home(owner))?;
        if device
            .stream()
            .is_none_or(|stream| cuda::is_ordered(owner, stream))
        {
            return Ok(());
        }
        Err(Error::WrongDevice {
            operand,
            found: "a stream of one `CudaContext` handle".to_owned(),
            launch: "a stream that cudarc does not order against it; make both with `new_stream` of one handle".to_owned(),
        })
    }

    /// For its alignment only: a launch takes a lease.
    pub fn address(&self) -> u64 {
        match *self {
            Self::Cudarc(memory) => memory.address(),
            Self::Address(_, address) => address,
        }
    }

    /// Orders `stream` after earlier writes. Cudarc's memory always comes with a stream.
    pub fn lease(self, stream: Option<&'a CudaStream>) -> Lease<'a> {
        match (self, stream) {
            (Self::Cudarc(memory), Some(stream)) => Lease::tracked(memory.lease(stream)),
            (Self::Cudarc(_), None) => Lease::untracked(0),
            (Self::Address(_, address), _) => Lease::untracked(address),
        }
    }
}

impl<'a> Sink<'a> {
    pub fn source(&self) -> Source<'_> {
        match self {
            Self::Cudarc(memory) => Source::Cudarc(memory.readable()),
            &Self::Address(home, address) => Source::Address(home, address),
        }
    }

    /// A second handle to the same memory. The caller keeps their elements, or their uses, apart.
    pub fn duplicate(&self) -> Self {
        match self {
            Self::Cudarc(memory) => Self::Cudarc(memory.duplicate()),
            &Self::Address(home, address) => Self::Address(home, address),
        }
    }

    /// Orders `stream` after earlier reads and writes.
    pub fn lease(self, stream: Option<&'a CudaStream>) -> Lease<'a> {
        match (self, stream) {
            (Self::Cudarc(memory), Some(stream)) => Lease::tracked(memory.lease(stream)),
            (Self::Cudarc(_), None) => Lease::untracked(0),
            (Self::Address(_, address), _) => Lease::untracked(address),
        }
    }
}

macro_rules! cudarc_memory {
    ($($memory:ty),*) => {$(
        impl<T: Plain> Memory<T> for $memory {}

        impl<T: Plain> Read<T> for $memory {
            fn elements(&self) -> usize {
                self.len()
            }

            fn source(&self) -> Source<'_> {
                Source::Cudarc(self)
            }
        }
    )*};
}

cudarc_memory!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);

impl<T: Plain> MemoryMut<T> for CudaSlice<T> {}

impl<T: Plain> Write<T> for CudaSlice<T> {
    fn sink(&mut self) -> Sink<'_> {
        Sink::Cudarc(cuda::Writable::of_slice(self))
    }
}

impl<T: Plain> MemoryMut<T> for CudaViewMut<'_, T> {}

impl<T: Plain> Write<T> for CudaViewMut<'_, T> {
    fn sink(&mut self) -> Sink<'_> {
        Sink::Cudarc(cuda::Writable::of_view(self))
    }
}

impl<T: Plain> Memory<T> for Buffer<T> {}

impl<T: Plain> Read<T> for Buffer<T> {
    fn elements(&self) -> usize {
        self.rows() * self.cols()
    }

    fn source(&self) -> Source<'_> {
        match &self.storage {
            Storage::Cuda(slice) => slice.source(),
            Storage::Simulator(memory) => Source::Address(memory.home(), memory.address()),
        }
    }
}

impl<T: Plain> MemoryMut<T> for Buffer<T> {}

impl<T: Plain> Write<T> for Buffer<T> {
    fn sink(&mut self) -> Sink<'_> {
        match &mut self.storage {
            Storage::Cuda(slice) => slice.sink(),
            Storage::Simulator(memory) => Sink::Address(memory.home(), memory.address()),
        }
    }
}

macro_rules! untyped_bytes {
    (@read $element:ty: $($memory:ty),*) => {$(
        impl Memory<$element> for $memory {}

        impl Read<$element> for $memory {
            fn elements(&self) -> usize {
                Read::<u8>::elements(self)
            }

            fn source(&self) -> Source<'_> {
                Read::<u8>::source(self)
            }
        }
    )*};
    (@write $element:ty: $($memory:ty),*) => {$(
        impl MemoryMut<$element> for $memory {}

        impl Write<$element> for $memory {
            fn sink(&mut self) -> Sink<'_> {
                Write::<u8>::sink(self)
            }
        }
    )*};
    ($($element:ty),*) => {$(
        untyped_bytes!(@read $element: Buffer<u8>, CudaSlice<u8>, CudaView<'_, u8>, CudaViewMut<'_, u8>);
        untyped_bytes!(@write $element: Buffer<u8>, CudaSlice<u8>, CudaViewMut<'_, u8>);
    )*};
}

untyped_bytes!(F8E4M3, F8E5M2, E2M1x2, E8M0, i8);
