//! The axes of a cluster along which blocks share a load.

use super::{Syntax, SyntaxError};
use crate::ir::{Attribute, Cx};

/// One or more of a cluster's axes, spelt `1` or `[0, 1]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterAxes([bool; 3]);

impl ClusterAxes {
    /// `None` if there are none.
    pub fn new(axes: impl IntoIterator<Item = usize>) -> Option<Self> {
        let axes = Vec::from_iter(axes);
        Some(Self([0, 1, 2].map(|axis| axes.contains(&axis)))).filter(|set| set.0.contains(&true))
    }

    /// In ascending order.
    pub fn axes(self) -> impl Iterator<Item = usize> {
        (0..3).filter(move |&axis| self.0[axis])
    }

    /// How many blocks of such a cluster differ only along these axes.
    pub fn blocks(self, cluster: [i64; 3]) -> i64 {
        self.axes().map(|axis| cluster[axis]).product()
    }
}

impl Syntax for ClusterAxes {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let axes = usize::from_attribute(attribute).map(|axis| vec![axis]).or_else(|_| Vec::from_attribute(attribute));
        let set = axes.ok().and_then(|axes| Self::new(axes.clone()).filter(|set| set.axes().count() == axes.len()));
        set.ok_or_else(|| {
            SyntaxError::expected("an axis of the cluster, from 0 to 2, or a list of different ones", attribute)
        })
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        let axes = Vec::from_iter(self.axes());
        if let [axis] = axes[..] { axis.to_attribute(cx) } else { axes.to_attribute(cx) }
    }
}
