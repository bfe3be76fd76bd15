//! The table that leads from a call to its variant. It only grows, so a launch reads it without a lock.

use std::hash::BuildHasher;
use std::iter::successors;
use std::sync::{Arc, OnceLock};

use mgpu_artifact::Call;
use mgpu_runtime::{Function, Gpu};
use rustc_hash::FxBuildHasher;

use super::Specialization;

const BUCKETS: usize = 32;

#[derive(Default)]
pub struct Routes([Link; BUCKETS]);

type Link = OnceLock<Box<Route>>;

/// What the calls with one [`Call::key`] run on one device.
pub struct Route {
    key: Box<[u8]>,
    /// The GPU's ordinal, or `None` for the simulator.
    device: Option<u32>,
    pub specialization: Arc<Specialization>,
    /// Set once the variant is loaded on the GPU.
    pub function: OnceLock<&'static Function>,
    next: Link,
}

impl Route {
    #[inline]
    fn serves(&self, call: &Call<'_>, gpu: Option<&Gpu>) -> bool {
        self.device == gpu.map(Gpu::ordinal) && *self.key == *call.key()
    }
}

impl Routes {
    #[inline]
    fn bucket(&self, call: &Call<'_>) -> &Link {
        &self.0[FxBuildHasher.hash_one(call.key()) as usize % BUCKETS]
    }

    #[inline]
    pub fn find(&self, call: &Call<'_>, gpu: Option<&Gpu>) -> Option<&Route> {
        let mut routes = successors(self.bucket(call).get(), |route| route.next.get());
        routes.find(|route| route.serves(call, gpu)).map(|route| &**route)
    }

    /// Gives the route for `call`, which is another thread's if that added one first.
    pub fn add(&self, call: &Call<'_>, gpu: Option<&Gpu>, specialization: &Arc<Specialization>) -> &Route {
        let new = || {
            let (key, device, specialization) = (call.key().into(), gpu.map(Gpu::ordinal), specialization.clone());
            Box::new(Route { key, device, specialization, function: OnceLock::new(), next: Link::new() })
        };
        let mut route = self.bucket(call).get_or_init(new);
        while !route.serves(call, gpu) {
            route = route.next.get_or_init(new);
        }
        route
    }
}
