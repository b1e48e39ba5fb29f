//! One launch: its tensors, the copies that some of them need, and its workspace.

use std::sync::LazyLock;

use gemm_dsl::DType;
use gemm_dsl::signature::{Access, Signature};
use gemm_runtime::tools::{RawMemory, Value};
use gemm_runtime::{Device, Error, Result};
use pyo3::intern;
use pyo3::prelude::*;

use crate::error::{renamed, wrong_type, wrong_value};
use crate::host::Mirror;
use crate::place::{Fold, Place, Wanted};
use crate::tensor::{Location, Tensor, stepped};
use crate::{dtype, gpu, packed};

pub static SIMULATOR: LazyLock<Device> = LazyLock::new(Device::simulator);

/// A name in the runtime, and a view, for each tensor.
pub type Views<'a> = Vec<(&'a str, Value<'a>)>;

/// Launches on a device, in a workspace unless that is the simulator. It runs without the GIL, and
/// again if the workspace was too small.
pub trait Launch: Fn(&Device, Views<'_>, Option<&mut RawMemory>) -> Result<()> + Sync {}

impl<F> Launch for F where F: Fn(&Device, Views<'_>, Option<&mut RawMemory>) -> Result<()> + Sync {}

pub struct Call<'a, 'py> {
    framework: &'a Bound<'py, PyAny>,
    args: Vec<Arg<'a, 'py>>,
}

struct Arg<'a, 'py> {
    /// In the runtime, and for the caller.
    names: [&'a str; 2],
    wanted: Wanted,
    dtype: DType,
    object: Bound<'py, PyAny>,
    /// What the launch takes in place of `object`.
    copy: Option<Bound<'py, PyAny>>,
    /// That of the copy, if there is one.
    tensor: Tensor,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn new(framework: &'a Bound<'py, PyAny>) -> Self {
        let args = Vec::with_capacity(Signature::MAX_BUILT_IN);
        Self { framework, args }
    }

    /// Adds a tensor, under the runtime's name and the caller's. Outputs come last.
    pub fn bind(
        &mut self,
        names: [&'a str; 2],
        wanted: Wanted,
        object: &Bound<'py, PyAny>,
    ) -> PyResult<()> {
        self.bind_read(names, wanted, object, Tensor::of(names[1], object)?)
    }

    /// Adds the memory of packed weights, which must outlast this launch on its stream.
    pub fn bind_packed(&mut self, name: &'a str, memory: &Bound<'py, PyAny>) -> PyResult<()> {
        let tensor = Tensor::of(name, memory)?;
        if tensor.location != Location::Host {
            let share = intern!(memory.py(), "share");
            (self.framework).call_method1(share, (memory, tensor.stream))?;
        }
        self.bind_read([name; 2], packed::memory(Access::Read), memory, tensor)
    }

    /// As [`bind`](Self::bind), for an object whose `tensor` the caller has read.
    pub fn bind_read(
        &mut self,
        names: [&'a str; 2],
        wanted: Wanted,
        object: &Bound<'py, PyAny>,
        tensor: Tensor,
    ) -> PyResult<()> {
        let name = names[1];
        let dtype = match wanted.dtype {
            None => dtype::named(name, &tensor.dtype)?,
            Some(dtype) if tensor.dtype == dtype::name(dtype) => dtype,
            Some(dtype) if tensor.dtype == dtype::BYTES && dtype.bytes() == 1 => dtype,
            Some(dtype) => return Err(wrong_type(name, tensor.dtype, dtype::name(dtype))),
        };
        let object = object.clone();
        let arg = Arg {
            names,
            wanted,
            dtype,
            object,
            copy: None,
            tensor,
        };
        arg.check()?;
        self.args
            .iter()
            .try_for_each(|other| arg.check_against(other))?;
        self.args.push(arg);
        Ok(())
    }

    /// It may run again with more tensors, and then keeps the copies that it has made.
    pub fn run(&mut self, launch: impl Launch) -> PyResult<()> {
        let places = self.places()?;
        let tensors = self.args.iter().zip(places);
        let tensors =
            Vec::from_iter(tensors.map(|(arg, place)| (arg.names[0], &arg.tensor, place)));
        let py = self.framework.py();
        let result = match self.args[0].tensor.location {
            Location::Host => py.detach(|| simulate(&tensors, &launch)),
            // Most launches need no workspace, and one that lacks it writes nothing.
            Location::Gpu(ordinal) => match py.detach(|| queue(ordinal, &tensors, None, &launch)) {
                Err(Error::Workspace { needed, .. }) => {
                    let allocate = |bytes: usize| {
                        let request = (&self.args[0].object, (bytes,), dtype::BYTES);
                        self.framework.call_method1(intern!(py, "empty"), request)
                    };
                    let launch_in = |memory| {
                        let workspace = Tensor::of("workspace", &memory)?;
                        PyResult::Ok(
                            py.detach(|| queue(ordinal, &tensors, Some(&workspace), &launch)),
                        )
                    };
                    match allocate(needed) {
                        Ok(memory) => launch_in(memory)?,
                        // A launch of f32 can do with none, more slowly.
                        Err(error) => match launch_in(allocate(0)?)? {
                            Err(Error::Workspace { .. }) => return Err(error),
                            result => result,
                        },
                    }
                }
                result => result,
            },
        };
        result.map_err(|error| renamed(error, self.args.iter().map(|arg| arg.names)))?;
        for arg in self.args.iter().filter(|arg| arg.is_output()) {
            if let Some(copy) = &arg.copy {
                (self.framework).call_method1(intern!(py, "assign"), (&arg.object, copy))?;
            }
        }
        Ok(())
    }

    /// Copies each tensor that no view describes, or that the launch might overwrite as it reads.
    fn places(&mut self) -> PyResult<Vec<Place>> {
        let mut places = Vec::with_capacity(self.args.len());
        for index in (0..self.args.len()).rev() {
            let (arg, later) = self.args[index..]
                .split_first_mut()
                .expect("it is in range");
            let is_aliased =
                (later.iter()).any(|it| it.is_output() && it.tensor.may_overlap(&arg.tensor));
            places.push(match arg.place().filter(|_| !is_aliased) {
                Some(place) => place,
                None => arg.copy(self.framework)?,
            });
        }
        places.reverse();
        Ok(places)
    }
}

impl<'py> Arg<'_, 'py> {
    fn is_output(&self) -> bool {
        self.wanted.access != Access::Read
    }

    fn place(&self) -> Option<Place> {
        Place::of(&self.tensor, self.dtype, self.wanted)
    }

    fn copy(&mut self, framework: &Bound<'py, PyAny>) -> PyResult<Place> {
        let axes = self.wanted.axes_of_copy(self.tensor.dims.len());
        let copy = framework.call_method1(intern!(framework.py(), "copy"), (&self.object, axes))?;
        self.tensor = Tensor::of(self.names[1], &copy)?;
        self.copy = Some(copy);
        Ok(self.place().expect("a view describes every dense tensor"))
    }

    fn check(&self) -> PyResult<()> {
        let (name, tensor) = (self.names[1], &self.tensor);
        let [batches, ..] = self.wanted.fold.split(&tensor.dims);
        if batches.len() > 1 && stepped(batches).count() > 0 {
            return Err(wrong_value(
                name,
                tensor.shape(),
                "a matrix, or one dimension of batches of them",
            ));
        }
        if self.is_output() && tensor.is_read_only {
            return Err(wrong_value(name, "read-only", "writable"));
        }
        let repeats = stepped(&tensor.dims).any(|dim| dim.stride_bytes == 0);
        if self.is_output() && repeats && !tensor.span().is_empty() {
            return Err(wrong_value(
                name,
                "expanded",
                "a tensor whose elements each have an address",
            ));
        }
        Ok(())
    }

    fn check_against(&self, other: &Self) -> PyResult<()> {
        let (name, with) = (self.names[1], other.names[1]);
        let (here, there) = (self.tensor.location, other.tensor.location);
        if here != there {
            return Err(wrong_value(
                name,
                format!("on {here}"),
                format!("with `{with}`, on {there}"),
            ));
        }
        if self.is_output() && other.is_output() && self.tensor.may_overlap(&other.tensor) {
            let got = format!("in the memory of `{with}`");
            return Err(wrong_value(name, got, "apart from every other output"));
        }
        // The runtime sees only how many rows there are.
        if let (Some(ours), Some(theirs)) = (self.row_dims(), other.row_dims())
            && self.wanted.is_gathered == other.wanted.is_gathered
            && !ours.eq(theirs)
        {
            let needed = format!(
                "led by the same dimensions as `{with}`, which is {}",
                other.tensor.shape()
            );
            return Err(wrong_value(name, self.tensor.shape(), needed));
        }
        Ok(())
    }

    /// The dimensions that make up the rows of `a`, if there are several.
    fn row_dims(&self) -> Option<impl Iterator<Item = usize>> {
        let [_, rows, _] = self.wanted.fold.split(&self.tensor.dims);
        let has_several =
            matches!(self.wanted.fold, Fold::Rows | Fold::PerRow) && stepped(rows).count() > 1;
        has_several.then(|| stepped(rows).map(|dim| dim.len))
    }
}

type Placed<'a> = (&'a str, &'a Tensor, Place);

fn queue(
    ordinal: usize,
    tensors: &[Placed<'_>],
    workspace: Option<&Tensor>,
    launch: &impl Launch,
) -> Result<()> {
    let work = |device: &Device| {
        let raw = |tensor: &Tensor| {
            let span = tensor.span();
            // An empty tensor may have any address.
            let address = if span.is_empty() { 0 } else { span.start };
            // SAFETY: the tensor is on this GPU, and no output overlaps another argument. The
            // framework frees and reuses its memory in the order of this stream, as for its own kernels.
            unsafe { RawMemory::new(device, address, (span.end - span.start) as usize) }
        };
        let mut memories = Vec::from_iter(tensors.iter().map(|it| raw(it.1)));
        let mut workspace = workspace.map_or_else(|| RawMemory::probe(device), raw);
        let views = memories.iter_mut().zip(tensors);
        let views = views.map(|(memory, (name, _, place))| Ok((*name, place.view(memory, 0)?)));
        let views = views.collect::<Result<Vec<_>>>()?;
        launch(device, views, Some(&mut workspace))
    };
    // SAFETY: the framework named the stream as its current one on this GPU.
    unsafe { gpu::on_stream(ordinal, tensors[0].1.stream, work) }
}

fn simulate(tensors: &[Placed<'_>], launch: &impl Launch) -> Result<()> {
    // SAFETY: the call holds each tensor's object, and made its place from it.
    let mirrors = tensors
        .iter()
        .map(|&(_, tensor, place)| unsafe { Mirror::new(&SIMULATOR, tensor, place) });
    let mut mirrors = mirrors.collect::<Result<Vec<_>>>()?;
    let views = mirrors.iter_mut().zip(tensors);
    let views = views.map(|(mirror, (name, ..))| Ok((*name, mirror.view()?)));
    launch(&SIMULATOR, views.collect::<Result<_>>()?, None)?;
    mirrors.iter().try_for_each(Mirror::write_back)
}
