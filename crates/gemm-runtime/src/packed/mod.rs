//! Quantised weights in the order in which kernels decode them.

mod args;
mod foreign;
mod order;

use std::fmt;

pub use args::PackArgs;
pub use foreign::PackedForm;
use gemm_dsl::{DType, PackedMatrix, Packing};

use crate::error::mismatch;
use crate::function::check_home;
use crate::simulator::{flat_region, region, strided_region};
use crate::tools::KernelExt;
use crate::view::{Extent, Read, Sink, Source, Write};
use crate::{AnyScales, AnyView, Buffer, Device, Error, Kernel, Result};

/// Quantised weights with their scales and zero points, as the `b` of a declaration whose layout is
/// `packed`. [`Kernel::pack`] makes them.
///
/// One copy serves every M, and every declaration that has the same types and the same scaling of `b`.
/// They never change, so a kernel may read them before the one before it has ended.
///
/// ```
/// use gemm_runtime::{Args, Buffer, Device, Kernel, PackArgs, bf16};
///
/// let device = Device::auto()?;
/// let spec = "precision: bf16 * i8, scaling: none * row".parse()?;
/// let kernel = Kernel::load_lazy(&device, &spec)?;
/// let codes = Buffer::from_slice(&device, 2, 3, &[1_i8, 2, 3, -4, -5, -6])?;
/// let scales = Buffer::from_slice(&device, 2, 1, &[0.5_f32, 2.0])?;
/// let w = kernel.pack(&device, PackArgs::new(codes.view()).scale_b(scales.view()))?;
///
/// let x = Buffer::from_slice(&device, 1, 3, &[bf16::ONE; 3])?;
/// let mut y = Buffer::<bf16>::zeros(&device, 1, 2)?;
/// kernel.launch(&device, Args::new(x.view(), w.view(), y.view_mut()))?;
/// assert_eq!(y.to_vec()?, [3.0, -30.0].map(bf16::from_f32));
/// # Ok::<(), gemm_runtime::Error>(())
/// ```
pub struct Packed {
    /// Its address is 0, the start of `memory`.
    pub(crate) matrix: PackedMatrix,
    memory: Buffer<u8>,
}

/// [`Packed`] weights, borrowed as the `b` of a launch.
#[derive(Clone, Copy, Debug)]
pub struct PackedView<'a>(pub(crate) AnyView<'a>);

impl Packed {
    /// All of them, with a batch for each expert.
    pub fn view(&self) -> PackedView<'_> {
        view(Read::<u8>::source(&self.memory), &self.matrix)
    }

    /// The columns of the product: the rows that were stored.
    pub fn n(&self) -> usize {
        self.matrix.n as usize
    }

    /// The weights of each.
    pub fn k(&self) -> usize {
        self.matrix.k as usize
    }

    /// The number of matrices.
    pub fn batches(&self) -> usize {
        self.matrix.batches as usize
    }

    /// The device memory that they take.
    pub fn bytes(&self) -> usize {
        self.memory.cols()
    }
}

impl Kernel {
    /// Packs weights for this declaration, whose layout must be `packed`, and waits until they are
    /// complete. What they were made from can then be freed.
    pub fn pack(&self, device: &Device, args: PackArgs<'_>) -> Result<Packed> {
        let job = Job::new(self, device, args)?;
        let bytes = job.matrix.bytes().try_into().unwrap_or(usize::MAX);
        let mut memory = Buffer::<u8>::zeros(device, 1, bytes)?;
        job.run(Write::<u8>::sink(&mut memory), 0)?;
        let matrix = job.matrix;
        Ok(Packed { matrix, memory })
    }
}

/// Arguments that a kernel can pack, and what they will become.
struct Job<'a> {
    kernel: &'a Kernel,
    device: &'a Device,
    b: AnyView<'a>,
    grids: [Option<AnyScales<'a>>; 3],
    orders: Vec<i32>,
    matrix: PackedMatrix,
}

impl<'a> Job<'a> {
    fn new(kernel: &'a Kernel, device: &'a Device, args: PackArgs<'a>) -> Result<Self> {
        let plan = kernel.plan();
        let Some(format) = plan.packed_format() else {
            let layout = plan.spec.layout;
            let got = format!("of `layout: {layout}`, which takes `b` as it is stored");
            return Err(mismatch(
                "kernel",
                got,
                format!("of `layout: {} * packed`", layout.a),
            ));
        };
        let checked = args.check(&plan.spec, device)?;
        check_home("kernel", kernel.home(), device)?;
        let (size, shape) = (checked.size, checked.size.shape);
        let orders = order::of(args.g_idx, format.scale, size)?;
        let count = orders.len().checked_div(shape.k as usize).unwrap_or(0);
        Ok(Self {
            kernel,
            device,
            b: args.b,
            grids: checked.grids,
            orders,
            matrix: PackedMatrix::new(format, [size.batches, shape.n, shape.k], count as u32),
        })
    }

    /// Packs into the zeros that start `offset` bytes into `memory`, and waits for that.
    fn run(&self, memory: Sink<'_>, offset: u64) -> Result<()> {
        let Self { device, matrix, .. } = *self;
        let orders = Buffer::from_slice(device, 1, self.orders.len(), &self.orders)?;
        let mut bad_zero = Buffer::<i32>::zeros(device, 1, 1)?;
        {
            let _turn = device.take_turn()?;
            let stream = device.stream().map(|stream| &**stream);
            let source = self.b.source.lease(stream);
            let grids = (self.grids).map(|grid| grid.map(|it| (it, it.source.lease(stream))));
            let [scales, global_scale, zeros] = (grids.each_ref())
                .map(|grid| grid.as_ref().map(|(it, lease)| it.at(lease.address)));
            let listed = Read::<i32>::source(&orders).lease(stream);
            let target = memory.lease(stream);
            let fault = Write::<i32>::sink(&mut bad_zero).lease(stream);
            let mut packing = Packing {
                source: self.b.extent.at(source.address),
                scales,
                global_scale,
                zeros,
                orders: listed.address,
                bad_zero: fault.address,
                target: matrix,
            };
            packing.target.address = target.address + offset;
            let too_large = || Error::too_large("the weights have 2^42 values or more");
            let launch = self.kernel.plan().pack(&packing).ok_or_else(too_large)?;
            if ![matrix.batches, matrix.n, matrix.k].contains(&0) {
                let function = self.kernel.function(device, launch.kernel)?;
                function.launch(device, &launch, || regions(&packing))?;
            }
        }
        device.synchronize()?;
        match bad_zero.to_vec()?[0] {
            0 => Ok(()),
            zero => Err(mismatch(
                "zero_b",
                format!("{zero} somewhere"),
                "at most 15, as a u4 is",
            )),
        }
    }
}

/// The `b` of a launch, whose address counts from the start of `source`.
fn view<'a>(source: Source<'a>, matrix: &'a PackedMatrix) -> PackedView<'a> {
    let mut extent = Extent::dense(DType::U8, matrix.n as usize, matrix.k as usize).transposed();
    extent.batches.count = matrix.batches as usize;
    PackedView(AnyView {
        packed: Some(matrix),
        ..AnyView::new(source, extent)
    })
}

/// All that packing may touch.
fn regions(packing: &Packing) -> Vec<gemm_sim::Region> {
    let target = packing.target;
    let order_bytes = 4 * u64::from(target.k) * u64::from(target.orders);
    let grids = [
        ("scale_b", packing.scales),
        ("global_scale_b", packing.global_scale),
        ("zero_b", packing.zeros),
    ];
    let grids = grids.map(|(name, grid)| Some(strided_region(name, grid?, false)));
    let others = [
        region("b", packing.source, false),
        flat_region("the order of K", packing.orders, order_bytes, false),
        flat_region("the packed weights", target.address, target.bytes(), true),
        flat_region("the bad zero point", packing.bad_zero, 4, true),
    ];
    grids.into_iter().flatten().chain(others).collect()
}

impl<'a> From<PackedView<'a>> for AnyView<'a> {
    fn from(view: PackedView<'a>) -> Self {
        view.0
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PackedMatrix {
            batches,
            n,
            k,
            format,
            ..
        } = self.matrix;
        write!(f, "Packed({batches} of {n}x{k} {format})")
    }
}
