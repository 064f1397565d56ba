//! Finds the buffers and images that are bound to the same bytes of one allocation.
//!
//! A use of one is then a use of the other, in a part that only the driver knows, so neither can be checked for races.
//! A sparse resource has to say when it is created that it may share its pages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::resources::Resource;

/// Stretches that do not overlap, by their start: each one's end, and the resources in it.
#[derive(Default)]
pub struct Bindings(BTreeMap<u64, (u64, Vec<Arc<Resource>>)>);

impl Bindings {
    pub fn bind(&mut self, resource: &Arc<Resource>, offset: u64, bytes: u64) {
        let own_end = offset.saturating_add(bytes);
        let (mut start, mut end, mut all) = (offset, own_end, vec![resource.clone()]);
        while let Some((&other_start, _)) = self.0.range(..own_end).next_back().filter(|(_, other)| other.0 > offset) {
            let (other_end, mut others) = self.0.remove(&other_start).unwrap_or_default();
            others.retain(|other| !other.is_destroyed.load(Relaxed));
            if !others.is_empty() {
                (start, end) = (start.min(other_start), end.max(other_end));
                all.append(&mut others);
            }
        }
        all.iter().filter(|_| all.len() > 1).for_each(|one| one.is_aliased.store(true, Relaxed));
        self.0.insert(start, (end, all));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_living_resources_that_share_bytes_are_aliased() {
        let (mut bindings, all) = (Bindings::default(), [(); 6].map(|()| Resource::buffer(100)));
        [0, 100, 200, 300].into_iter().zip(&all).for_each(|(offset, one)| bindings.bind(one, offset, 100));
        all[0].is_destroyed.store(true, Relaxed);
        bindings.bind(&all[4], 0, 100);
        bindings.bind(&all[5], 250, 100);
        assert_eq!(all.map(|one| one.is_aliased.load(Relaxed)), [false, false, true, true, false, true]);
    }
}
