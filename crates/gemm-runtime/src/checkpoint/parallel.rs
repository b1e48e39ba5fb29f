//! Fills a large buffer on every core.

use std::sync::Mutex;

use super::error::Result;
use crate::compile::threads;

/// Less than this is not worth a thread.
const BYTES_PER_THREAD: usize = 1 << 18;

/// Calls `fill` on each `len` elements of `values`, with the index of the first.
pub fn for_each_chunk<T: Send>(
    values: &mut [T],
    len: usize,
    fill: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let (len, useful) = (len.max(1), size_of_val(values) / BYTES_PER_THREAD);
    let count = values.len().div_ceil(len);
    let mut chunks = (0..).step_by(len).zip(values.chunks_mut(len));
    if count.min(useful) < 2 {
        return chunks.try_for_each(|(start, chunk)| fill(start, chunk));
    }
    let chunks = Mutex::new(chunks);
    let job = |(): &mut (), (): &mut (), _| {
        let next = chunks.lock().expect("nothing panics under it").next();
        let (start, chunk) = next.expect("there is a job for each chunk");
        fill(start, chunk)
    };
    let threads = threads::cores().get().min(useful);
    threads::share(count, threads, || ((), ()), job).map(drop)
}
