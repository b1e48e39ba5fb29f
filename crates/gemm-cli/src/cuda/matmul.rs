//! One cuBLASLt matrix product.
//!
//! cuBLASLt is column-major, so it sees each row-major matrix transposed, and a row-major
//! `out = a · b` is its `outᵀ = bᵀ · aᵀ`. PyTorch calls it the same way.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Context, Result, bail, ensure};
use cudarc::cublaslt::sys::{self, cudaDataType};
use cudarc::driver::{CudaView, CudaViewMut, DevicePtr, DevicePtrMut, SyncOnDrop};
use gemm_check::{DType, Frame, Major};
use gemm_dsl::Side;

use super::functions::Functions;
use super::library::{CublasLt, Owned};
use super::recipe::{Math, Recipe, Setting};

/// The alignment that cuBLASLt's heuristics assume of every matrix.
pub const ALIGNMENT_BYTES: usize = 256;

/// The element type and arrangement of a matrix that begins at the first byte of its memory.
#[derive(Clone, Copy)]
pub struct Layout {
    /// A `cudaDataType`, as a number: cudarc's enum may lack the newer ones.
    element: u32,
    element_bytes: usize,
    frame: Frame,
}

impl Layout {
    /// The frame has at least one batch, and where it starts is left to the memory.
    pub fn new(dtype: DType, frame: Frame) -> Result<Self> {
        let element = match dtype {
            DType::F16 => cudaDataType::CUDA_R_16F as u32,
            DType::Bf16 => cudaDataType::CUDA_R_16BF as u32,
            DType::F32 | DType::Tf32 | DType::F16x3 => cudaDataType::CUDA_R_32F as u32,
            DType::F64 => cudaDataType::CUDA_R_64F as u32,
            DType::E4m3 => 28,
            DType::E5m2 => 29,
            _ => {
                bail!("cuBLASLt has no {dtype} matrices on Hopper")
            }
        };
        Ok(Self {
            element,
            element_bytes: dtype.bytes() as usize,
            frame: Frame { start: 0, ..frame },
        })
    }

    /// The matrix as stored: each line is one of cuBLASLt's columns.
    fn describe(&self, cublas: &CublasLt) -> Result<Owned<sys::cublasLtMatrixLayout_t>> {
        let (rows, cols) = (self.frame.line_len() as u64, self.frame.lines() as u64);
        let layout = cublas.create_layout(self.element, rows, cols, self.frame.pitch as i64)?;
        if self.frame.batches.count > 1 {
            use sys::cublasLtMatrixLayoutAttribute_t::{
                CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            };

            let count = i32::try_from(self.frame.batches.count)?.to_ne_bytes();
            let stride = i64::try_from(self.frame.batches.stride)?.to_ne_bytes();
            for (attribute, value) in [
                (CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count[..]),
                (CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride),
            ] {
                let (bytes, len) = (value.as_ptr().cast(), value.len());
                // SAFETY: the layout is alive, and the function copies no more than `len` bytes.
                unsafe { (cublas.calls.set_layout)(layout.raw, attribute as u32, bytes, len) }
                    .result()
                    .context("cublasLtMatrixLayoutSetAttribute")?;
            }
        }
        Ok(layout)
    }

    /// cuBLASLt's C for this output. It is never read, but may not be described as FP8.
    fn addend(self) -> Result<Self> {
        match self.element_bytes {
            1 => Self::new(DType::Bf16, self.frame),
            _ => Ok(self),
        }
    }

    fn bytes(&self) -> usize {
        self.frame.end().saturating_mul(self.element_bytes)
    }
}

/// The memory of `a` or `b`. Its scales are in the layout that their mode calls for.
pub struct Input<'a> {
    pub elements: CudaView<'a, u8>,
    pub scales: Option<CudaView<'a, u8>>,
}

impl<'a> From<CudaView<'a, u8>> for Input<'a> {
    fn from(elements: CudaView<'a, u8>) -> Self {
        Self {
            elements,
            scales: None,
        }
    }
}

/// `out = a · b` by some recipe, and cuBLASLt's ranking of the ways to compute it.
pub struct Matmul<'a> {
    cublas: &'a CublasLt,
    layouts: [Layout; 3],
    recipe: Recipe,
    /// `a`, `b`, the addend and the output.
    described: [Owned<sys::cublasLtMatrixLayout_t>; 4],
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    algorithms: Vec<sys::cublasLtMatmulAlgo_t>,
}

impl<'a> Matmul<'a> {
    /// Takes the layouts of `a`, `b` and the row-major output, and keeps up to `choices` algorithms.
    /// Gives `None` if cuBLASLt has none. Its heuristic wants scales that are placed like `inputs`'.
    pub fn new(
        cublas: &'a CublasLt,
        layouts: [Layout; 3],
        recipe: Recipe,
        inputs: &[Input<'_>; 2],
        choices: u8,
    ) -> Result<Option<Self>> {
        let [a, b, out] = layouts;
        cublas.stream().context().bind_to_thread()?;
        let mut matmul = Self {
            cublas,
            layouts,
            recipe,
            described: [
                a.describe(cublas)?,
                b.describe(cublas)?,
                out.addend()?.describe(cublas)?,
                out.describe(cublas)?,
            ],
            operation: describe_operation(&cublas.calls, recipe.math)?,
            algorithms: Vec::new(),
        };
        for side in Side::BOTH {
            // cuBLASLt sees a row-major matrix transposed already.
            let is_transposed = side.of([a, b]).frame.major == Major::Col;
            cublas.set(&matmul.operation, Setting::Transposed(side, is_transposed))?;
        }
        matmul.point_at_scales(inputs)?;
        for setting in recipe.settings() {
            cublas.set(&matmul.operation, setting)?;
        }
        matmul.algorithms = matmul.rank_algorithms(choices)?;
        Ok((!matmul.algorithms.is_empty()).then_some(matmul))
    }

    /// How many algorithms there are. Number 0 is the heuristic's first choice.
    pub fn algorithm_count(&self) -> usize {
        self.algorithms.len()
    }

    pub fn launch(
        &self,
        algorithm: usize,
        inputs: &[Input<'_>; 2],
        out: &mut CudaViewMut<'_, u8>,
    ) -> Result<()> {
        let stream = self.cublas.stream();
        stream.context().bind_to_thread()?;
        let _reading_scales = self.point_at_scales(inputs)?;
        let [a, b] = inputs.each_ref().map(|input| &input.elements);
        let lens = [a.len(), b.len(), out.len()];
        let (a, _reading_a) = a.device_ptr(stream);
        let (b, _reading_b) = b.device_ptr(stream);
        let (out, _writing_out) = out.device_ptr_mut(stream);
        let (workspace, _using_workspace) = self.cublas.workspace.device_ptr(stream);
        for ((layout, address), len) in self.layouts.iter().zip([a, b, out]).zip(lens) {
            check_memory(address, len, layout.bytes())?;
        }

        let [a_layout, b_layout, addend_layout, out_layout] = self.raw_layouts();
        let [alpha, beta]: [*const c_void; 2] = if self.recipe.math == Math::F64 {
            [&1.0f64, &0.0].map(|scalar| ptr::from_ref(scalar).cast())
        } else {
            [&1.0f32, &0.0].map(|scalar| ptr::from_ref(scalar).cast())
        };
        // SAFETY: the descriptors are alive, and each matrix and its scales fit their memory. The
        // scalars are constants of the operation's scale type, and a beta of 0 leaves the addend
        // unread. Only this stream uses the workspace, and the algorithm was chosen for these
        // descriptors and a workspace of this size.
        unsafe {
            (self.cublas.calls.matmul)(
                self.cublas.handle.raw,
                self.operation.raw,
                alpha,
                b as *const c_void,
                b_layout,
                a as *const c_void,
                a_layout,
                beta,
                out as *const c_void,
                addend_layout,
                out as *mut c_void,
                out_layout,
                &self.algorithms[algorithm],
                workspace as *mut c_void,
                self.cublas.workspace.len(),
                stream.cu_stream(),
            )
        }
        .result()
        .context("cublasLtMatmul")
    }

    /// A launch takes the addresses that the descriptor holds at that time, in a capture too.
    fn point_at_scales<'b>(&'b self, inputs: &'b [Input<'_>; 2]) -> Result<Vec<SyncOnDrop<'b>>> {
        let [a, b, _] = self.layouts.map(|layout| layout.frame);
        let mut readings = Vec::new();
        for (side, input) in Side::BOTH.into_iter().zip(inputs) {
            let Some(mode) = side.of(self.recipe.modes) else {
                continue;
            };
            let scales = input
                .scales
                .as_ref()
                .context("cuBLASLt was given no scales")?;
            let (address, reading) = scales.device_ptr(self.cublas.stream());
            let needed = mode.len(side.of([a.rows, b.cols]), a.cols) * size_of::<f32>();
            check_memory(address, scales.len(), needed)?;
            self.cublas
                .set(&self.operation, Setting::ScaleAddress(side, address))?;
            readings.push(reading);
        }
        Ok(readings)
    }

    fn raw_layouts(&self) -> [sys::cublasLtMatrixLayout_t; 4] {
        self.described.each_ref().map(|layout| layout.raw)
    }

    fn rank_algorithms(&self, choices: u8) -> Result<Vec<sys::cublasLtMatmulAlgo_t>> {
        let preference = prefer_workspace(&self.cublas.calls, self.cublas.workspace.len() as u64)?;
        let [a_layout, b_layout, addend_layout, out_layout] = self.raw_layouts();
        let unfilled = sys::cublasLtMatmulHeuristicResult_t {
            algo: sys::cublasLtMatmulAlgo_t { data: [0; 8] },
            workspaceSize: 0,
            state: sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS,
            wavesCount: 0.0,
            reserved: [0; 4],
        };
        let mut ranking = vec![unfilled; choices.into()];
        let mut found = 0;
        // SAFETY: the descriptors are alive, and `ranking` has room for `choices` results.
        let status = unsafe {
            (self.cublas.calls.rank)(
                self.cublas.handle.raw,
                self.operation.raw,
                b_layout,
                a_layout,
                addend_layout,
                out_layout,
                preference.raw,
                choices.into(),
                ranking.as_mut_ptr(),
                &mut found,
            )
        };
        if status == sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED {
            return Ok(Vec::new());
        }
        status.result().context("cublasLtMatmulAlgoGetHeuristic")?;
        let usable = ranking
            .iter()
            .take(found as usize)
            .filter(|it| it.state.result().is_ok());
        Ok(usable.map(|it| it.algo).collect())
    }
}

fn check_memory(address: u64, len: usize, needed: usize) -> Result<()> {
    ensure!(
        address.is_multiple_of(ALIGNMENT_BYTES as u64) && needed <= len,
        "cuBLASLt needs {needed} aligned bytes, and got {len} at {address:#x}"
    );
    Ok(())
}

fn describe_operation(calls: &Functions, math: Math) -> Result<Owned<sys::cublasLtMatmulDesc_t>> {
    use sys::cublasComputeType_t::{
        CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_64F,
    };

    let (compute, scale) = match math {
        Math::F32 | Math::Fp8 => (CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F),
        Math::Tf32 => (CUBLAS_COMPUTE_32F_FAST_TF32, cudaDataType::CUDA_R_32F),
        Math::F64 => (CUBLAS_COMPUTE_64F, cudaDataType::CUDA_R_64F),
    };
    let (create, destroy) = (calls.create_operation, calls.destroy_operation);
    // SAFETY: these are a descriptor's constructor and destructor.
    unsafe { Owned::new(|raw| create(raw, compute, scale), destroy) }
        .context("cublasLtMatmulDescCreate")
}

fn prefer_workspace(
    calls: &Functions,
    bytes: u64,
) -> Result<Owned<sys::cublasLtMatmulPreference_t>> {
    let (create, destroy) = (calls.create_preference, calls.destroy_preference);
    // SAFETY: these are a preference's constructor and destructor.
    let preference = unsafe { Owned::new(|raw| create(raw), destroy) }
        .context("cublasLtMatmulPreferenceCreate")?;
    let attribute =
        sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    let value = ptr::from_ref(&bytes).cast();
    // SAFETY: the attribute is a `uint64_t`.
    unsafe { (calls.set_preference)(preference.raw, attribute as u32, value, size_of::<u64>()) }
        .result()
        .context("cublasLtMatmulPreferenceSetAttribute")?;
    Ok(preference)
}
