use super::Plan;
impl Plan {
    /// x
    pub fn explain(&self, _: Option<crate::Shape>) -> impl std::fmt::Display {
        ""
    }
}
