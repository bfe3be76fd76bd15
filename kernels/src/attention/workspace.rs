//! Cuts a call's scratch space into arrays.

use mgpu::Element::F32;

use crate::Error;
use crate::request::Request;
use crate::view::{View, dim};

/// Rows start at multiples of 16 bytes, as TMA needs.
const ALIGNMENT: i64 = 4;

pub(super) struct Workspace {
    whole: Option<View>,
    /// What has been asked for, whether or not it fitted.
    pub wanted: i64,
}

impl Workspace {
    pub fn of(request: &Request<'_>) -> Result<Self, Error> {
        Ok(Self { whole: request.workspace(F32)?, wanted: 0 })
    }

    pub fn has_sufficed(&self) -> bool {
        self.whole.is_some_and(|whole| self.wanted <= whole.dim(0).0)
    }

    /// `None` if there is no room.
    pub fn take(&mut self, shape: &[i64; 4]) -> Option<View> {
        let pitch = (shape[3] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        let size = |dims: &[i64]| dims.iter().fold(pitch, |size, &extent| size.saturating_mul(extent));
        let start = self.wanted;
        self.wanted = start.saturating_add(size(&shape[..3]));
        let mut part = self.whole.filter(|_| self.has_sufficed())?;
        let (stride, strides) = (part.dim(0).1, [size(&shape[1..3]), size(&shape[2..3]), pitch, 1]);
        part.offset += start * stride;
        Some(part.with_dims(shape.iter().zip(strides).map(|(&extent, own)| dim(extent, own * stride))))
    }
}
