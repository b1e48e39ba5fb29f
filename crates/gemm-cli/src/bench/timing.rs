//! What a race finds.

use serde::{Serialize, Serializer};

/// A kernel's time, and its peer's or why the peer has none.
pub struct Measurement {
    pub ours: Timing,
    pub peer: Result<PeerTiming, String>,
    pub foreign: Option<ForeignTiming>,
}

/// The times of one launch and of the foreign kernel that follows it, for a short launch.
#[derive(Clone, Copy, Serialize)]
pub struct ForeignTiming {
    pub ours_foreign_us: f64,
    pub peer_foreign_us: f64,
    pub tuned_peer_foreign_us: f64,
}

/// The time of one launch.
#[derive(Clone, Copy, Serialize)]
pub struct Timing {
    pub ours_us: f64,
    /// With dependent launch off, for a small M.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial_us: Option<f64>,
    /// Of the stored bytes, for groups or a product that is bound by memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tb_per_s: Option<f64>,
    #[serde(flatten)]
    pub dense: Option<DenseTiming>,
}

/// A grouped declaration without `batch`, at the same M, N and K.
#[derive(Clone, Copy, Serialize)]
pub struct DenseTiming {
    pub dense_us: f64,
    /// The grouped kernel's rate of multiplying, as a share of this one's.
    pub vs_dense: f64,
}

#[derive(Clone, Copy, Serialize)]
pub struct PeerTiming {
    /// cuBLASLt's first heuristic choice.
    pub peer_us: f64,
    /// The fastest of cuBLASLt's first eight choices.
    pub tuned_peer_us: f64,
    pub peer: Peer,
}

/// What cuBLASLt computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    /// The declared product, without its epilogue.
    Same,
    /// A plain product of the same shape and layout, in this precision.
    Plain(&'static str),
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Plain(precision) => precision,
        }
    }
}

impl Serialize for Peer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
