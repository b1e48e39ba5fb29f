//! The device under test, and checks on it.

use gemm_check::{Case, Cpu, Data, Inputs, Outcome, Shape, Side, Trial};
use gemm_dsl::{Choice, Size};
use gemm_runtime::tools::{KernelExt, SpecExt};
use gemm_runtime::{Buffer, Device, Kernel, Simulator, Spec};
use gemm_test_support::builds::{available, declare, suited_to};
use gemm_test_support::devices;

/// So few that a small problem gives each CTA several tiles.
const SIMULATED_SMS: u32 = 4;

pub const WIDE: &str = "tile: 128x128x64";
pub const SKINNY: &str = "tile: 16x64x64";
/// One of each kind that splits K. The last is not repeatable.
pub const REDUCTIONS: [&str; 4] = ["cluster(4)", "two_phase(4)", "stream_k", "atomic(4)"];

pub fn device() -> Device {
    let device = devices::named();
    if device.is_simulator() {
        simulator(0)
    } else {
        device
    }
}

/// The device under test, with no other test's work queued on it.
pub fn private_device() -> Device {
    let device = device();
    if device.is_simulator() {
        device
    } else {
        devices::untracked_stream()
    }
}

pub fn sm_count(device: &Device) -> u32 {
    device
        .stream()
        .map_or(SIMULATED_SMS, |stream| devices::sm_count(stream))
}

/// Most tests launch few of a declaration's modules, and compiling is most of their time.
pub fn load(device: &Device, declaration: &str) -> Kernel {
    load_spec(device, &declare(declaration))
}

fn load_spec(device: &Device, spec: &Spec) -> Kernel {
    Kernel::load_lazy(&suited_to(spec, device), spec)
        .unwrap_or_else(|error| panic!("{spec}: {error}"))
}

/// A declaration for each of the reductions that the build has, with a wide tile and with a skinny one.
pub fn split_declarations(precision: &str, reductions: &[&str]) -> Vec<String> {
    let with_each_tile = |reduction| {
        [WIDE, SKINNY].map(|tile| format!("precision: {precision}, {tile}, reduction: {reduction}"))
    };
    available(reductions)
        .into_iter()
        .flat_map(with_each_tile)
        .collect()
}

fn simulator(seed: u64) -> Device {
    devices::forced(Simulator::new().sm_count(SIMULATED_SMS).seed(seed).device())
}

/// A simulator with as many SMs as an H100.
pub fn large_simulator() -> Device {
    devices::forced(Simulator::new().sm_count(132).device())
}

pub fn shape(m: u32, n: u32, k: u32) -> Shape {
    Shape { m, n, k }
}

/// A choice for each kernel and split. A flexible kernel has many, of which the shape picks one: the
/// `flexible` tests go through the rest.
pub fn kernels_and_splits(kernel: &Kernel, size: impl Into<Size>) -> Vec<Choice> {
    let (size, key) = (size.into(), |it: &Choice| (it.kernel(), it.splits()));
    let mut choices = kernel.choices(size);
    choices.sort_by_key(key);
    let launch_tiles = choices.chunk_by(|x, y| key(x) == key(y));
    let turns = (size.shape.m + size.shape.n) as usize..;
    launch_tiles
        .zip(turns)
        .map(|(tiles, turn)| tiles[turn % tiles.len()])
        .collect()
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
        Self::of(&declare(declaration))
    }

    /// The sm_90a build, whatever `GEMM_ARCH` says.
    pub fn hopper(declaration: &str) -> Self {
        Self::new(&format!("{declaration}, arch: sm_90a"))
    }

    pub fn of(spec: &Spec) -> Self {
        let load = |device: Device| {
            let kernel = load_spec(&device, spec);
            (device, kernel)
        };
        let (device, kernel) = load(device());
        let twin = (!device.is_simulator()).then(|| load(simulator(0)));
        Self {
            device,
            kernel,
            twin,
        }
    }

    /// The same kernel on simulators of its own, since one simulator runs one launch at a time.
    pub fn reseeded(&self, seed: u64) -> Self {
        let own = |(device, kernel): (&Device, &Kernel)| match device.is_simulator() {
            true => (simulator(seed), kernel.clone()),
            false => (device.clone(), kernel.clone()),
        };
        let (device, kernel) = own((&self.device, &self.kernel));
        let twin = self.twin.as_ref().map(|twin| own((&twin.0, &twin.1)));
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
        let outcome = run(&self.device, &self.kernel, case, |_| ());
        // The devices' approximate functions differ.
        let twin = self
            .twin
            .as_ref()
            .filter(|_| outcome.exact == outcome.elements);
        if let Some((simulator, kernel)) = twin {
            let simulated = run(simulator, kernel, case, |_| ());
            assert_eq!(
                outcome.hash, simulated.hash,
                "the devices disagree: {:?}, {case:?}",
                self.kernel
            );
        }
    }

    /// Checks one case on the device alone, and gives a hash of the output.
    pub fn run(&self, case: Case) -> u64 {
        self.run_edited(case, |_| ())
    }

    /// The same, with a change to the inputs.
    pub fn run_edited(&self, case: Case, edit: impl FnOnce(&mut Inputs)) -> u64 {
        run(&self.device, &self.kernel, case, edit).hash
    }

    /// Checks every kernel and split that the declaration may choose, and gives each output's hash.
    pub fn run_every_choice(&self, case: Case) -> Vec<u64> {
        self.run_choices(case, &kernels_and_splits(&self.kernel, case.size()))
    }

    pub fn run_choices(&self, case: Case, choices: &[Choice]) -> Vec<u64> {
        let Self { device, kernel, .. } = self;
        assert!(!choices.is_empty());
        let verdicts = self
            .trial(case)
            .check_choices(kernel, choices, &Cpu)
            .unwrap();
        let hash = |(choice, verdict): (_, Result<Outcome, _>)| match verdict {
            Ok(outcome) => outcome.hash,
            Err(error) => panic!("{kernel:?} on {device}\n{case:?}\n{choice:?}\n{error}"),
        };
        choices.iter().zip(verdicts).map(hash).collect()
    }

    pub fn trial(&self, case: Case) -> Trial {
        Trial::new(&self.device, self.kernel.spec(), &case).unwrap()
    }

    /// The shape, with more on any side that would end in part of a byte, a block or a gated pair.
    pub fn whole_bytes(&self, mut shape: Shape) -> Shape {
        for side in Side::BOTH {
            let operand = self.kernel.spec().declared().operand(side);
            let packed = match (operand.is_mn_major, side) {
                (false, _) => &mut shape.k,
                (true, Side::A) => &mut shape.m,
                (true, Side::B) => &mut shape.n,
            };
            *packed = packed.next_multiple_of(operand.dtype.run()[0]);
        }
        shape.n = (shape.n).next_multiple_of(self.kernel.spec().declared().column_multiple());
        shape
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

fn run(device: &Device, kernel: &Kernel, case: Case, edit: impl FnOnce(&mut Inputs)) -> Outcome {
    let mut inputs = Inputs::of(kernel.spec(), &case).unwrap();
    edit(&mut inputs);
    let outcome = Trial::of(device, inputs)
        .and_then(|trial| trial.check(kernel, &Cpu))
        .unwrap_or_else(|error| panic!("{kernel:?} on {device}\n{case:?}\n{error}"));
    assert!(
        outcome.unbounded <= outcome.elements / 10,
        "too little was judged: {outcome:?}, {kernel:?}, {case:?}"
    );
    outcome
}

/// Asserts that a launch was refused in the name of `culprit`, and left its output full of NaN.
#[track_caller]
pub fn assert_refuses(
    launch: gemm_runtime::Result<()>,
    out: &Buffer<f32>,
    culprit: &str,
    says: &str,
) {
    let message = launch.expect_err(says).to_string();
    assert!(
        message.contains(&format!("`{culprit}` is")) && message.contains(says),
        "not of `{culprit}` and `{says}`: {message}"
    );
    assert!(out.to_vec().unwrap().iter().all(|value| value.is_nan()));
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
