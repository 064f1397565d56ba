//! Buffers and images, and the parts of them that commands touch.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use ash::vk;

use crate::format::{Access, MemoryKind};

#[derive(Clone, Copy)]
pub struct Image {
    pub format: vk::Format,
    pub extent: vk::Extent3D,
    pub levels: u32,
    pub layers: u32,
    pub is_presentable: bool,
    pub is_disjoint: bool,
}

pub struct Resource {
    /// Handles are reused, and these are not.
    pub id: u64,
    /// A buffer's bytes, or an image's levels times its layers.
    pub size: u64,
    pub image: Option<Image>,
    pub memory: OnceLock<vk::MemoryPropertyFlags>,
    pub name: Mutex<Arc<str>>,
    pub is_written_out: AtomicBool,
    /// See [`super::aliases`].
    pub is_aliased: AtomicBool,
    pub is_destroyed: AtomicBool,
}

#[derive(Clone)]
pub struct Touch {
    pub resource: Arc<Resource>,
    pub access: Access,
    pub start: u64,
    pub end: u64,
}

impl Resource {
    fn new(size: u64, image: Option<Image>) -> Arc<Resource> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let (memory, name, is_written_out, is_aliased, is_destroyed) = Default::default();
        let id = LAST_ID.fetch_add(1, Relaxed) + 1;
        Arc::new(Resource { id, size, image, memory, name, is_written_out, is_aliased, is_destroyed })
    }

    pub fn buffer(bytes: u64) -> Arc<Resource> {
        Resource::new(bytes, None)
    }

    pub fn image(image: Image) -> Arc<Resource> {
        Resource::new(u64::from(image.levels) * u64::from(image.layers), Some(image))
    }

    /// All memory of the host that a GPU can reach is pinned.
    pub fn memory_kind(&self) -> MemoryKind {
        match self.memory.get() {
            Some(flags) if flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL) => MemoryKind::Device,
            Some(_) => MemoryKind::Pinned,
            None => MemoryKind::Unknown,
        }
    }

    /// `length` may be `VK_WHOLE_SIZE`.
    pub fn part(self: &Arc<Self>, access: Access, start: u64, length: u64) -> Touch {
        Touch { resource: self.clone(), access, start, end: start.saturating_add(length).min(self.size) }
    }

    pub fn subresources(self: &Arc<Self>, access: Access, range: &vk::ImageSubresourceRange) -> Vec<Touch> {
        let Some(image) = self.image else { return Vec::new() };
        // A view of a volume's slices counts them as layers.
        let first = if image.layers == 1 { 0 } else { range.base_array_layer };
        let count = u64::from(range.layer_count.min(image.layers.saturating_sub(first)));
        let levels = range.base_mip_level..range.base_mip_level.saturating_add(range.level_count).min(image.levels);
        let start = |level: u32| u64::from(level) * u64::from(image.layers) + u64::from(first);
        if count == u64::from(image.layers) {
            return vec![self.part(access, start(levels.start), count * levels.len() as u64)];
        }
        levels.map(|level| self.part(access, start(level), count)).collect()
    }
}

impl Touch {
    pub fn with(&self, access: Access) -> Touch {
        Touch { access, ..self.clone() }
    }
}
