//! Warp specialisation: each warpgroup of a block, or each warp of a warpgroup, runs the code of its role.

use std::fmt;

use super::{Builder, Value, site::Site, tape::BlockId, types::Data};
use crate::{Element, ops};

/// What some warpgroups of a block do, for [`Builder::roles`].
pub struct Role<'r, 'b> {
    warpgroups: usize,
    registers: Option<usize>,
    body: Box<dyn FnOnce(Value<'b>) + 'r>,
}

impl<'r, 'b> Role<'r, 'b> {
    /// This many warpgroups run `body`, which gets each one's number among them, as an `index`.
    pub fn new(warpgroups: usize, body: impl FnOnce(Value<'b>) + 'r) -> Self {
        Self { warpgroups, registers: None, body: Box::new(body) }
    }

    /// The registers of each lane, as for [`Builder::set_registers`]. Either all roles have a count, or none has.
    #[must_use]
    pub fn registers(self, count: impl Into<Option<usize>>) -> Self {
        Self { registers: count.into(), ..self }
    }
}

impl fmt::Debug for Role<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut role = f.debug_struct("Role");
        role.field("warpgroups", &self.warpgroups).field("registers", &self.registers).finish_non_exhaustive()
    }
}

impl Builder {
    /// Splits the block's warpgroups among two or more roles, in the order of their numbers. [`Self::ring`] has an example.
    #[track_caller]
    pub fn roles<'r, 'b>(&'b self, roles: impl IntoIterator<Item = Role<'r, 'b>>) {
        let (site, roles) = (self.site(), Vec::from_iter(roles));
        let registers: Option<Vec<_>> = roles.iter().map(|role| role.registers).collect();
        if registers.is_none() && roles.iter().any(|role| role.registers.is_some()) {
            site.refuse::<()>("only some of the roles set their registers", "give a count to all, or to none").ok();
        }
        site.roles(roles.into_iter().map(|role| (role.warpgroups, site.role(role.body))).collect(), registers);
    }

    /// Roles for single warps: each of the warpgroup's four runs `body` with its number, on scalars alone. They meet at
    /// the start and at the end. A warp's copy, arrival or signal counts as a warpgroup's would.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("k", Semantics::Warpgroup);
    /// # let [x, y] = [(); 2].map(|()| b.array(Element::F32, &[256]));
    /// let (buffer, full) = (b.alloc(Element::F32, &[256]), b.barriers(1, 1).at(0));
    /// b.each_warp(|warp| {
    ///     b.when(warp.eq(0), || x.load_async(buffer, full));
    ///     b.when(warp.eq(1), || {
    ///         full.wait();
    ///         buffer.store_async(y);
    ///     });
    /// });
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn each_warp<'b>(&'b self, body: impl FnOnce(Value<'b>)) {
        let site = self.site();
        let region = site.role(body);
        site.op(ops::EachWarp::NAME, []).regions([region]).map(|op| op.effect()).ok();
    }
}

impl<'b> Site<'b> {
    /// Records the region of a role.
    pub fn role(&self, body: impl FnOnce(Value<'b>)) -> BlockId {
        let fill = |number: Vec<Value<'b>>| {
            body(number[0]);
            self.op(ops::Yield::NAME, []).effect();
        };
        self.region(&[Ok(Data::scalar(Element::Index).into())], fill).0
    }

    /// Each role is its warpgroups and its region.
    pub fn roles(&self, roles: Vec<(usize, BlockId)>, registers: Option<Vec<usize>>) {
        let (warpgroups, regions): (Vec<_>, Vec<_>) = roles.into_iter().unzip();
        let op = self.op(ops::Roles::NAME, []).syntax("warpgroups", warpgroups).optional("registers", registers);
        op.regions(regions).map(|op| op.effect()).ok();
    }
}
