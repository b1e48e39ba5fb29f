//! The form that closures and stack programs share.

/// Operations on operands and constants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression;
