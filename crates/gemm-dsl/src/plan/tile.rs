//! The tile of a CTA, and what a *flexible* kernel leaves of it to each launch: the width of its
//! wgmmas, and which CTAs share its loads.
//!
//! No small set of fixed tiles fills the SMs at every shape. A flexible kernel has a K loop for each
//! width, over the same registers, and so stands in for dozens of kernels at the cost of about one.

use super::{GroupFit, Param};
use crate::spec::{Side, Tile};

/// The tile that a kernel is compiled for, on which all three of its parts agree.
#[derive(Clone, Copy, Debug)]
pub struct CtaTile {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// The CTAs along M and along N that share loads by multicast.
    pub cluster_m: u32,
    pub cluster_n: u32,
    pub flex: Option<Flex>,
    /// Whether a launch may give each CTA fewer columns than the tile has, to use every SM.
    pub narrows: bool,
    pub group_fit: GroupFit,
}

/// The widths of a flexible kernel. Its tile has the greatest.
#[derive(Clone, Copy, Debug)]
pub struct Flex {
    /// The operand that gives the wgmmas their columns.
    pub side: Side,
    pub least: u32,
    pub step: u32,
}

/// The tile of a CTA in one launch, and the CTAs that share loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchTile {
    pub rows: u32,
    pub columns: u32,
    pub cluster_m: u32,
    pub cluster_n: u32,
}

/// A number of a kernel: part of its code, or else a parameter.
#[derive(Clone, Copy, Debug)]
pub enum ConstOrParam {
    Const(u32),
    Param(Param),
}

/// A count of CTAs: part of the code, or else a power of two whose exponent is a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CtaCount {
    Const(u32),
    PowerOfTwo(Param),
}

impl ConstOrParam {
    /// The parameter if the number varies between launches, and else the constant.
    pub fn param_if(varies: bool, param: Param, constant: u32) -> Self {
        match varies {
            true => Self::Param(param),
            false => Self::Const(constant),
        }
    }
}

impl CtaTile {
    pub fn size(&self) -> Tile {
        let Self { m, n, k, .. } = *self;
        Tile { m, n, k }
    }

    /// The only launch tile of a fixed kernel, and the widest of a flexible one.
    pub fn widest(&self) -> LaunchTile {
        LaunchTile {
            rows: self.m,
            columns: self.n,
            cluster_m: self.cluster_m,
            cluster_n: self.cluster_n,
        }
    }

    pub fn is_flexible(&self) -> bool {
        self.flex.is_some()
    }

    /// Whether the kernel is flexible in the rows that it takes of this operand.
    pub fn flexes(&self, side: Side) -> bool {
        self.flex.is_some_and(|flex| flex.side == side)
    }

    /// Whether the rows that a CTA takes of an operand differ between launches.
    pub fn varies(&self, side: Side) -> bool {
        self.flexes(side) || (self.narrows && side == Side::B)
    }

    /// The rows that a CTA takes of an operand.
    pub fn extent(&self, side: Side) -> ConstOrParam {
        let param = Param::Extent(side);
        ConstOrParam::param_if(self.varies(side), param, self.widest().extent(side))
    }

    /// The CTAs that need the same rows of an operand.
    pub fn sharers(&self, side: Side) -> CtaCount {
        let param = Param::LogSharers(side);
        self.ctas(self.widest().sharers(side), param)
    }

    /// The CTAs that share loads of either operand.
    pub fn sharing(&self) -> CtaCount {
        self.ctas(self.widest().sharing_ctas(), Param::LogSharingCtas)
    }

    /// The columns of a slot of the workspace.
    pub fn slot_columns(&self) -> ConstOrParam {
        let [_, columns] = self.widest().cluster_tile();
        ConstOrParam::param_if(self.is_flexible(), Param::TileColumns, columns)
    }

    fn ctas(&self, constant: u32, param: Param) -> CtaCount {
        match self.flex {
            Some(_) => CtaCount::PowerOfTwo(param),
            None => CtaCount::Const(constant),
        }
    }
}

impl LaunchTile {
    /// The cluster's M and N that a flexible kernel can have.
    pub const SHARINGS: [(u32, u32); 5] = [(1, 1), (2, 1), (1, 2), (4, 1), (1, 4)];

    /// The rows that a CTA takes of an operand.
    pub fn extent(self, side: Side) -> u32 {
        side.of([self.rows, self.columns])
    }

    pub fn with_extent(mut self, side: Side, extent: u32) -> Self {
        match side {
            Side::A => self.rows = extent,
            Side::B => self.columns = extent,
        }
        self
    }

    /// The CTAs that need the same rows of an operand.
    pub fn sharers(self, side: Side) -> u32 {
        side.of([self.cluster_n, self.cluster_m])
    }

    pub fn sharing_ctas(self) -> u32 {
        self.cluster_m * self.cluster_n
    }

    /// The rows and columns of the tiles of the CTAs that share loads, side by side.
    pub fn cluster_tile(self) -> [u32; 2] {
        [self.rows * self.cluster_m, self.columns * self.cluster_n]
    }
}
