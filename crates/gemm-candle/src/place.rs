//! A tensor's layout, as a view's.

use candle_core::Layout;

/// The arguments of `View::strided_batches`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub offset: usize,
    pub size: [usize; 3],
    pub strides: [usize; 2],
}

impl Place {
    /// One matrix, whose rows run over every dimension but the last.
    pub fn rows(layout: &Layout) -> Option<Self> {
        Self::new(layout, 0)
    }

    /// A matrix of the last two dimensions for each index of the others.
    pub fn batches(layout: &Layout) -> Option<Self> {
        Self::new(layout, layout.dims().len().saturating_sub(2))
    }

    /// One column, of every element in order.
    pub fn vector(layout: &Layout) -> Option<Self> {
        let len = layout.shape().elem_count();
        let (offset, stride) = match len {
            0 => (0, 1),
            _ => (
                layout.start_offset(),
                merged(layout.dims(), layout.stride())?,
            ),
        };
        Some(Self {
            offset,
            size: [1, len, 1],
            strides: [0, stride],
        })
    }

    fn new(layout: &Layout, first_row: usize) -> Option<Self> {
        let (dims, strides) = (layout.dims(), layout.stride());
        let last = dims.len().saturating_sub(1);
        let parts = [0..first_row, first_row..last, last..dims.len()];
        let size = parts.clone().map(|part| dims[part].iter().product());
        if size.contains(&0) {
            // An empty tensor may start past the end of its storage.
            return Some(Self {
                offset: 0,
                size,
                strides: [0, size[2]],
            });
        }
        let [batch, row, col] = parts.map(|part| merged(&dims[part.clone()], &strides[part]));
        (size[2] == 1 || col? == 1).then_some(Self {
            offset: layout.start_offset(),
            size,
            strides: [batch?, row?],
        })
    }
}

/// The one stride that steps through these dimensions in order, if there is one.
fn merged(dims: &[usize], strides: &[usize]) -> Option<usize> {
    // A dimension of 1 is never stepped along, so its stride may be anything.
    let mut stepped = dims.iter().zip(strides).rev().filter(|(dim, _)| **dim > 1);
    let Some((&dim, &stride)) = stepped.next() else {
        return Some(0);
    };
    stepped
        .try_fold(dim * stride, |span, (&dim, &outer)| {
            (outer == span).then_some(dim * outer)
        })
        .map(|_| stride)
}
