//! The device under test, and checks on it.

use gemm_check::{Case, Data, Matrix, Scalar, Shape, Tolerance, check, compare};
use gemm_runtime::{Buffer, Device, Element, Kernel, Simulator, Spec};

/// So few that a small problem gives each CTA several tiles.
const SIMULATED_SMS: u32 = 4;

pub fn device() -> Device {
    let name = std::env::var("GEMM_DEVICE").unwrap_or_else(|_| "auto".to_owned());
    let device: Device = name.parse().unwrap();
    if device.is_simulator() {
        simulator()
    } else {
        device
    }
}

fn simulator() -> Device {
    Simulator::new().sm_count(SIMULATED_SMS).device()
}

pub fn shape(m: u32, n: u32, k: u32) -> Shape {
    Shape { m, n, k }
}

/// A kernel on the device under test. On a GPU it has a twin on the simulator, which must agree
/// with it bit for bit on integers.
pub struct Subject {
    pub device: Device,
    pub kernel: Kernel,
    twin: Option<(Device, Kernel)>,
}

impl Subject {
    pub fn new(declaration: &str) -> Self {
        Self::of(&declaration.parse().unwrap())
    }

    pub fn of(spec: &Spec) -> Self {
        let load = |device: Device| {
            let kernel =
                Kernel::load(&device, spec).unwrap_or_else(|error| panic!("{spec}: {error}"));
            (device, kernel)
        };
        let (device, kernel) = load(device());
        let twin = (!device.is_simulator()).then(|| load(simulator()));
        Self {
            device,
            kernel,
            twin,
        }
    }

    /// Checks every element, and the bytes around them, on normal data and on integers.
    pub fn verify(&self, case: Case) {
        self.run(case.data(Data::Normal));
        self.verify_exactly(case.data(Data::Integers));
    }

    pub fn verify_exactly(&self, case: Case) {
        let hash = self.run(case);
        if let Some((simulator, kernel)) = &self.twin {
            let simulated = run(simulator, kernel, case);
            assert_eq!(
                hash, simulated,
                "the devices disagree: {:?}, {case:?}",
                self.kernel
            );
        }
    }

    /// Checks one case on the device alone, and gives a hash of the output.
    pub fn run(&self, case: Case) -> u64 {
        run(&self.device, &self.kernel, case)
    }

    /// A ragged shape with several tiles for each CTA of this device.
    pub fn busy_shape(&self, k: u32) -> Shape {
        if self.device.is_simulator() {
            shape(777, 552, k)
        } else {
            shape(4233, 2600, k)
        }
    }
}

fn run(device: &Device, kernel: &Kernel, case: Case) -> u64 {
    let outcome = check(device, kernel, &case);
    outcome
        .unwrap_or_else(|error| panic!("{kernel:?} on {device}\n{case:?}\n{error}"))
        .hash
}

/// A matrix of small integers, on the host and on a device.
pub struct Sample<T> {
    pub values: Vec<T>,
    pub buffer: Buffer<T>,
}

impl Sample<gemm_runtime::bf16> {
    pub fn new(device: &Device, rows: usize, cols: usize, seed: usize) -> Self {
        let value = |index: usize| ((index + seed) * 2_654_435_761 >> 11) % 7;
        let values: Vec<_> = (0..rows * cols)
            .map(|index| gemm_runtime::bf16::from_f32(value(index) as f32 - 3.0))
            .collect();
        let buffer = Buffer::from_slice(device, rows, cols, &values).unwrap();
        Self { values, buffer }
    }
}

impl<T: Element + Scalar> Sample<T> {
    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(&self.values, self.buffer.rows(), self.buffer.cols()).unwrap()
    }

    /// Asserts that `out` is exactly this matrix times the transpose of `weights`.
    #[track_caller]
    pub fn assert_product<Out: Scalar>(&self, weights: &Self, out: &[Out]) {
        let out = Matrix::new(out, self.buffer.rows(), weights.buffer.rows()).unwrap();
        if let Err(error) = compare(self.matrix(), weights.matrix().t(), out, Tolerance::Exact) {
            panic!("{error}");
        }
    }
}

/// An output full of NaN.
pub fn poisoned(device: &Device, rows: usize, cols: usize) -> Buffer<f32> {
    Buffer::from_slice(device, rows, cols, &vec![f32::NAN; rows * cols]).unwrap()
}

gemm_runtime::gemm_kernel! {
    pub struct Linear { precision: bf16 -> f32 }
}

impl Linear {
    /// `y = x · wᵀ`.
    pub fn apply(
        &self,
        device: &Device,
        x: &Buffer<gemm_runtime::bf16>,
        w: &Buffer<gemm_runtime::bf16>,
        y: &mut Buffer<f32>,
    ) -> gemm_runtime::Result<()> {
        self.launch(
            device,
            LinearArgs {
                a: x.view(),
                b: w.view().t(),
                out: y.view_mut(),
            },
        )
    }
}
