//! Finds cuBLASLt, and owns its handle and workspace.

use std::ffi::c_void;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use cudarc::cublaslt::{result, sys};
use cudarc::driver::{CudaSlice, CudaStream};
use gemm_runtime::__private::open_library;
use libloading::Library;

use super::recipe::Setting;

/// What PyTorch gives cuBLASLt on Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

const SET_ATTRIBUTE: &str = "cublasLtMatmulDescSetAttribute";

/// Its signature, with the attribute as a number: cudarc's enum may lack the newer ones.
type SetAttribute = unsafe extern "C" fn(
    sys::cublasLtMatmulDesc_t,
    u32,
    *const c_void,
    usize,
) -> sys::cublasStatus_t;

const CREATE_LAYOUT: &str = "cublasLtMatrixLayoutCreate";

/// Likewise, with the element type as a number.
type CreateLayout = unsafe extern "C" fn(
    *mut sys::cublasLtMatrixLayout_t,
    u32,
    u64,
    u64,
    i64,
) -> sys::cublasStatus_t;

/// The functions that this program calls. cudarc panics on one that is missing.
const SYMBOLS: [&str; 14] = [
    "cublasLtCreate",
    "cublasLtDestroy",
    "cublasLtGetVersion",
    "cublasLtMatmul",
    "cublasLtMatmulAlgoGetHeuristic",
    "cublasLtMatmulDescCreate",
    "cublasLtMatmulDescDestroy",
    SET_ATTRIBUTE,
    "cublasLtMatmulPreferenceCreate",
    "cublasLtMatmulPreferenceDestroy",
    "cublasLtMatmulPreferenceSetAttribute",
    CREATE_LAYOUT,
    "cublasLtMatrixLayoutDestroy",
    "cublasLtMatrixLayoutSetAttribute",
];

/// An object that cuBLASLt created, destroyed when dropped.
pub(super) struct Owned<T: Copy> {
    pub raw: T,
    destroy: unsafe fn(T) -> Result<(), result::CublasError>,
}

impl<T: Copy> Owned<T> {
    /// # Safety
    /// `destroy` must be the destructor of `raw`, and nothing else may destroy it.
    pub unsafe fn new(raw: T, destroy: unsafe fn(T) -> Result<(), result::CublasError>) -> Self {
        Self { raw, destroy }
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`, this is the object's one destruction.
        let _ = unsafe { (self.destroy)(self.raw) };
    }
}

/// cuBLASLt on one stream.
pub struct CublasLt {
    pub(super) handle: Owned<sys::cublasLtHandle_t>,
    pub(super) workspace: CudaSlice<u8>,
    library: Library,
}

impl CublasLt {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let library = find_library()?;
        stream.context().bind_to_thread()?;
        let handle = result::create_handle().context("cublasLtCreate")?;
        // SAFETY: the handle is new, and this is its destructor.
        let handle = unsafe { Owned::new(handle, result::destroy_handle) };
        let workspace = stream
            .alloc_zeros(WORKSPACE_BYTES)
            .context("cuBLASLt's workspace")?;
        Ok(Self {
            handle,
            workspace,
            library,
        })
    }

    pub fn stream(&self) -> &Arc<CudaStream> {
        self.workspace.stream()
    }

    pub(super) fn set(
        &self,
        operation: &Owned<sys::cublasLtMatmulDesc_t>,
        setting: Setting,
    ) -> Result<()> {
        let (attribute, value) = setting.encode();
        // SAFETY: the type is the function's, the descriptor is alive, and the function copies
        // as many bytes as it is told that the value has.
        unsafe {
            let set = self.library.get::<SetAttribute>(SET_ATTRIBUTE)?;
            set(operation.raw, attribute, value.as_ptr().cast(), value.len())
        }
        .result()
        .with_context(|| format!("{SET_ATTRIBUTE} of {setting:?}"))
    }

    pub(super) fn create_layout(
        &self,
        element: u32,
        rows: u64,
        cols: u64,
        pitch: i64,
    ) -> Result<Owned<sys::cublasLtMatrixLayout_t>> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: the type is the function's, and it writes only `raw`. If it succeeds, that is a
        // new layout, and this is its destructor.
        unsafe {
            let create = self.library.get::<CreateLayout>(CREATE_LAYOUT)?;
            let status = create(&raw mut raw, element, rows, cols, pitch);
            status.result().context(CREATE_LAYOUT)?;
            Ok(Owned::new(raw, result::destroy_matrix_layout))
        }
    }

    /// The library's version, such as `13.1.0`.
    pub fn version(&self) -> String {
        // SAFETY: the function has no arguments, and `new` found it.
        let version = unsafe { sys::cublasLtGetVersion() };
        format!(
            "{}.{}.{}",
            version / 10_000,
            version / 100 % 100,
            version % 100
        )
    }
}

/// Opens the library, so that cudarc finds it by name. cudarc panics if there is none.
fn find_library() -> Result<Library> {
    let names = cudarc::get_lib_name_candidates("cublasLt");
    let (path, library) = open_library(&names, "cublas").map_err(|places| {
        anyhow!(
            "cannot find cuBLASLt in {places}: install the CUDA toolkit or NVIDIA's \
             `nvidia-cublas` wheel, or put the directory that holds libcublasLt.so on \
             LD_LIBRARY_PATH"
        )
    })?;
    for symbol in SYMBOLS {
        // SAFETY: the symbol is only looked up, never called through this type.
        unsafe { library.get::<unsafe extern "C" fn()>(symbol) }
            .with_context(|| format!("{} is too old: it lacks {symbol}", path.display()))?;
    }
    Ok(library)
}
